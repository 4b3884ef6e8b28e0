"""numba's compiler without the work that it repeats, which is half of its time.

numba optimises every kernel and turns it into machine code, and then does both again inside each caller, at
every level of calls. `InnerCompiler` leaves that to the outermost kernel, which Python calls.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags


class _Flags(Flags):
    """The same flags, but quick to compare: numba does that for each operator that it gives a type."""

    def __hash__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Flags) and self._values == other._values


class _OuterLibrary(JITCodeLibrary):
    """Code that is optimised as a whole, and not function by function before that."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _InnerLibrary(JITCodeLibrary):
    """Code that its callers link in, and that never runs by itself.

    Each function is still simplified here. Without that, some loops of the logistic model do not vectorise.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:  # numba sets up the passes for those too
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # what the callers get
        for shared, own in zip(self._shared_module.functions, self._final_module.functions, strict=True):
            if not own.is_declaration:
                if shared.linkage.name == "external":
                    shared.linkage = "linkonce_odr"  # several callers may bring it in
                own.linkage = "available_externally"  # which LLVM makes no machine code for


class OuterCompiler(Compiler):
    """Compiles a kernel that Python calls."""

    library_class: type[JITCodeLibrary] = _OuterLibrary

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.state.flags = _Flags(self.state.flags)
        self.state.library = self.library_class(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()


class InnerCompiler(OuterCompiler):
    """Compiles a kernel that another kernel calls."""

    library_class = _InnerLibrary
