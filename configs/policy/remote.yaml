# A black box behind openpi's websocket protocol, for evaluate and collect.
_target_: vla.families.remote.RemoteConfig
