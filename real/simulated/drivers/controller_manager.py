"""ros2_control's controller manager (Jazzy), with one hardware component."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from real.simulated.drivers.calls import Fields, Handler, Work, wait

_SERVICE = "controller_manager_msgs/srv/"
_STATES = {1: "unconfigured", 2: "inactive", 3: "active"}
_STRICT = 2
_SWITCH_SECONDS, _HARDWARE_SECONDS, _CONFIGURE_SECONDS = 0.1, 0.3, 0.2
"""Assumed."""
_SWITCH = {
    "activate_controllers": [""],
    "deactivate_controllers": [""],
    "strictness": 0,
    "activate_asap": False,
    "timeout.sec": 0,
    "timeout.nanosec": 0,
}
_SET_STATE = {"name": "", "target_state.id": 0, "target_state.label": ""}


class ControllerManager:
    def __init__(
        self,
        hardware: str,
        types: Mapping[str, str],
        commanding: Collection[str],
        on_activate: Callable[[str], None] = lambda _: None,
        on_configure: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`types` are by controller. Those that are `commanding` claim the same joints, so only
        the first of them starts out active."""
        self._name, self._types, self._commanding = hardware, types, set(commanding)
        self._on_activate, self._on_configure, self._busy = on_activate, on_configure, False
        self.hardware = "active"
        self.hardware_error = False
        """While there is one, the hardware cannot be activated."""
        self._initially_active = set(types) - set(list(commanding)[1:])
        self.active = set(self._initially_active)

    def servers(self) -> list[Handler]:
        served: dict[tuple[str, str], tuple[Callable[[Fields], Work], Fields]] = {
            ("list_controllers", "ListControllers"): (self._list, {}),
            ("list_hardware_components", "ListHardwareComponents"): (self._components, {}),
            ("configure_controller", "ConfigureController"): (self._configure, {"name": ""}),
            ("switch_controller", "SwitchController"): (self._switch, _SWITCH),
            ("set_hardware_component_state", "SetHardwareComponentState"): (self._set, _SET_STATE),
        }
        return [
            Handler(name, _SERVICE + kind, self._in_turn(serve), fields)
            for (name, kind), (serve, fields) in served.items()
        ]

    def fail(self) -> None:
        """An error in reading the hardware stops all that uses it, the broadcasters too."""
        self.hardware, self.hardware_error, self.active = "unconfigured", True, set()

    def restore(self) -> None:
        """Everything runs as it did at the start."""
        self.hardware, self.hardware_error = "active", False
        self.active &= self._initially_active
        self.activate(self._initially_active)

    def activate(self, names: Collection[str]) -> None:
        for name in sorted(set(names) - self.active):
            self.active.add(name)
            self._on_activate(name)

    def _in_turn(self, serve: Callable[[Fields], Work]) -> Callable[[Fields], Work]:
        """The services share one lock."""

        def locked(fields: Fields) -> Work:
            while self._busy:
                yield
            self._busy = True
            answer = yield from serve(fields)
            self._busy = False
            return answer

        return locked

    def _list(self, _: Fields) -> Work:
        yield from ()
        listed = [
            {"name": name, "type": kind, "state": "active" if name in self.active else "inactive"}
            for name, kind in self._types.items()
        ]
        return "succeeded", {"controller": listed}

    def _components(self, _: Fields) -> Work:
        yield from ()
        return "succeeded", {"component": [{"name": self._name, "state": self._state()}]}

    def _configure(self, fields: Fields) -> Work:
        """An inactive controller is cleaned up first, and an active one is refused."""
        if ok := (name := fields["name"]) in self._types.keys() - self.active:
            yield from wait(_CONFIGURE_SECONDS)
            self._on_configure(name)
        return "succeeded", {"ok": ok}

    def _switch(self, fields: Fields) -> Work:
        yield from wait(_SWITCH_SECONDS)
        stop, start = set(fields["deactivate_controllers"]), set(fields["activate_controllers"])
        kept, strict = self.active - stop, fields["strictness"] == _STRICT
        needless = [f"{name} is not active" for name in sorted(stop - self.active)]
        needless += [f"{name} is already active" for name in sorted(start & kept)]
        for names in (stop, start):
            unknown = names - self._types.keys()
            if unknown and (strict or unknown == names):
                return "succeeded", {"ok": False, "message": f"{min(unknown)} is not loaded"}
        start = (start & self._types.keys()) - kept
        if why := needless[0] if strict and needless else self._obstacle(start, kept):
            return "succeeded", {"ok": False, "message": why}
        self.active = kept
        self.activate(start)
        return "succeeded", {"ok": True, "message": ""}

    def _obstacle(self, start: set[str], kept: set[str]) -> str:
        """Interfaces that are not available fail a switch of any strictness."""
        dependent = start if self.hardware == "unconfigured" else start & self._commanding
        if dependent and self.hardware != "active":
            return f"{min(dependent)} needs {self._name}, which is {self.hardware}"
        if len(claimants := (start | kept) & self._commanding) > 1:
            return f"{' and '.join(sorted(claimants))} claim the same joints"
        return ""

    def _set(self, fields: Fields) -> Work:
        if fields["name"] != self._name:
            return "succeeded", {"ok": False, "state": {"id": 0, "label": ""}}
        wanted = _STATES.get(fields["target_state.id"]) or str(fields["target_state.label"])
        ok = wanted in _STATES.values() and not (wanted == "active" and self.hardware_error)
        if ok and wanted != self.hardware:
            yield from wait(_HARDWARE_SECONDS)
            self.hardware = wanted
            if wanted != "active":
                self.active -= self._commanding if wanted == "inactive" else set(self._types)
        return "succeeded", {"ok": ok, "state": self._state()}

    def _state(self) -> dict[str, Any]:
        number = next(number for number, label in _STATES.items() if label == self.hardware)
        return {"id": number, "label": self.hardware}
