"""Microsoft Agent Framework as an agent-hooks host, with a scripted model and scripted tools."""

import contextlib
import uuid

import agent_framework as framework
import agent_hooks as hooks
from agent_hooks import path as target_paths
from agent_hooks.ctk import RunOutcome, RunRecord


class ScriptedModel(
    framework.FunctionInvocationLayer, framework.ChatMiddlewareLayer, framework.BaseChatClient
):
    """The framework's own tool loop and middleware, over a list of responses."""

    def __init__(self, responses):
        super().__init__()
        self._responses = iter(responses)

    async def _inner_get_response(self, **_request):
        response = next(self._responses)
        contents = [] if response.content is None else [framework.Content.from_text(response.content)]
        contents += [
            framework.Content.from_function_call(call["id"], call["name"], arguments=call["args"])
            for call in response.tool_calls
        ]
        return framework.ChatResponse(
            messages=[framework.Message("assistant", contents)], finish_reason=response.finish_reason
        )


class FinalMessageOnly(framework.AgentMiddleware):
    """The framework answers with the whole turn, tool calls included. The kit's agent answers with its end.

    This sits inside the hooks' middleware, so `output` still guards all that leaves the agent.
    """

    async def process(self, context, call_next):
        await call_next()
        del context.result.messages[:-1]


class AgentFrameworkHarness:
    def setup(self, scenario, interceptors, resolver, mode, composition, identity_provider, redacted_paths):
        self._scenario = scenario
        self._interceptors = interceptors
        self._redacted_paths = redacted_paths
        self._settings = {
            "resolver": resolver,
            "mode": mode,
            "composition": composition,
            "identity_provider": _FAULTY_PROVIDER if identity_provider == "ctk-fault" else identity_provider,
        }
        self._records = []
        self._invocations = []

    async def run(self):
        # The framework's own sessions need an interceptor, and have no seam for redaction.
        own_session = self._redacted_paths or not self._interceptors
        try:
            outcome = RunOutcome.COMPLETED
            text = await (self._in_host_session() if own_session else self._in_framework_session())
        except hooks.InterceptionBlocked:
            outcome, text = RunOutcome.BLOCKED, None
        return RunRecord(
            outcome=outcome,
            final_output=text,
            tool_invocations=self._invocations,
            identities=[(record.input_identity, record.enforced_identity) for record in self._records],
            records=[record.to_wire() for record in self._records],
        )

    def teardown(self):
        self._scenario = None

    async def _in_framework_session(self):
        return await self._ask(
            framework.create_agent_hooks_middleware(
                self._interceptors, record_sink=self._records.append, **self._settings
            )
        )

    async def _in_host_session(self):
        emitter = hooks.InterceptionEmitter(**self._settings)
        emitter.set_record_sink(self._records.append)
        emitter.set_approval_redactor(self._redact)
        for interceptor in self._interceptors:
            emitter.register(interceptor)
        contexts = hooks.AgentContextBuilder(
            agent_id="scripted", framework="agent-framework", session_id=uuid.uuid4().hex
        )
        reason = "error"
        try:
            await emitter.emit(contexts.agent_startup(tools_registered=list(self._scenario.tools)))
            text = await self._ask(framework.create_agent_hooks_middleware_from_emitter(emitter, contexts))
            reason = "completed"
            return text
        finally:
            await emitter.emit_unchecked(contexts.agent_shutdown(reason=reason))

    async def _ask(self, middleware):
        scenario = self._scenario
        agent = framework.Agent(
            client=ScriptedModel(scenario.model_script),
            name="scripted",
            middleware=[middleware, FinalMessageOnly()],
        )
        # The framework's `agent_startup` lists the run's tools, and not those that the agent was made with.
        response = await agent.run(
            framework.Message(scenario.input["role"], [scenario.input["content"]]),
            tools=[self._tool(spec) for spec in scenario.tools.values()],
        )
        return response.text

    def _tool(self, spec):
        def call(**arguments):
            self._invocations.append({"name": spec.name, "args": arguments})
            value, is_error = spec.invoke(arguments)
            if is_error:
                raise RuntimeError(value)
            return value

        return framework.FunctionTool(
            name=spec.name,
            func=call,
            input_model={"type": "object", "properties": {}, "additionalProperties": True},
            result_parser=framework.SKIP_PARSING,
        )

    def _redact(self, context):
        target = context["target"]
        for path in self._redacted_paths:
            with contextlib.suppress(target_paths.PathError):
                target = target_paths.apply(target, path, "[redacted]")
        redacted = {**context, "target": target}
        # A context also holds its target under the name that its point gives it.
        if context["interception_point"] == "pre_tool_call":
            redacted["tool_call"] = {**context["tool_call"], "args": target}
        return redacted


def _fail(_context):
    raise RuntimeError("the script asks for an identity provider that fails")


_FAULTY_PROVIDER = hooks.IdentityProvider("ctk-fault", _fail)
