"""The patches that capture what Dynamo traces, and serve stored frames in its place."""

import functools

from .._patching import Patch, Table

SKIP_TRACING = "`skip_tracing` is first asked for"

_SKIP_TRACING = functools.partial(Patch, since=(2, 13), after="torch._dynamo")

TABLE: Table = {
    "skip_tracing": [
        *(
            _SKIP_TRACING(
                f"torch._dynamo.{target}",
                "Notes what Dynamo reads and calls while it traces, as it does not guard all of it",
                wrap=f"tracing.trace:{function}",
                event=SKIP_TRACING,
            )
            for target, function in (
                ("variables.builder:VariableBuilder.__call__", "note_sourced"),
                ("variables.builder:SourcelessBuilder.create", "note_sourceless"),
                ("source:Source.make_guard", "note_guard"),
                (
                    "symbolic_convert:InliningInstructionTranslator.build_inline_tracer",
                    "note_inlined",
                ),
                ("variables.torch:TorchInGraphFunctionVariable.call_function", "note_folded"),
                ("variables.functions:SkipFunctionVariable.call_function", "note_folded"),
                ("symbolic_convert:InstructionTranslatorBase.step", "note_step"),
                ("variables.builtin:GetAttrBuiltinVariable.call_function", "note_attribute"),
                ("variables.builtin:HasAttrBuiltinVariable.call_function", "note_attribute"),
                ("variables.builtin:BuiltinVariable.call_function", "note_builtin"),
                ("output_graph:OutputGraph.call_user_compiler", "note_graph"),
            )
        ),
        _SKIP_TRACING(
            "torch._dynamo.convert_frame:DynamoOutput.build_guards",
            "Translates a frame's guards into a form that can be stored, if that is asked for",
            wrap="tracing.capture:capture_frame",
            fails_safe=True,
        ),
        _SKIP_TRACING(
            "torch._dynamo.convert_frame:_compile",
            "Gives Dynamo a stored frame whose guards hold, in place of tracing, and remembers "
            "how to trace a frame again",
            wrap="serving:serve_or_compile",
        ),
        _SKIP_TRACING(
            "torch._dynamo.convert_frame:CatchErrorsWrapper._handle_skip",
            "Notes the code after a graph break that Dynamo leaves eager",
            wrap="serving:note_outcome",
            fails_safe=True,
        ),
    ],
}
