# A black box behind openpi's websocket protocol, for evaluate, collect and algo=residual.
_target_: vla.families.remote.RemoteConfig
