"""Lets the model read a case with tools until it gives a verdict, or is told to."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from prism_core.review import CHEAT_CODES
from prism_core.submission import Json
from prism_resources.llm import prompts
from prism_resources.llm.client import Chat, fault
from prism_resources.llm.tools import TOOLS, CaseFiles, call_tool, complaint, declaration

MAX_TURNS = 12
MAX_TOKENS = 120_000
"""The limit over all turns. Past this or `MAX_TURNS`, one more turn demands the verdict."""
REPLY_TOKENS = 1_800
CALLS_A_TURN = 6
SUBMIT = "submit_verdict"

Lowered = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)


class Opinion(BaseModel):
    """Give the final verdict. The rationale is public."""

    verdict: Annotated[Literal["clean", "suspicious", "cheat"], Lowered]
    cheat_codes: list[Annotated[str, Lowered]] | None = Field(
        default=None, description=f"Any of: {', '.join(CHEAT_CODES)}"
    )
    rationale: str = Field(min_length=1)


_DECLARED = [declaration(name, tool) for name, tool in {**TOOLS, SUBMIT: Opinion}.items()]


def investigate(chat: Chat, folder: CaseFiles, fence: prompts.Fence, opening: str) -> Opinion:
    """Returns the model's opinion. Raises OperatorFault if even the last turn brings none."""
    messages: list[Json] = [
        {"role": "system", "content": fence.system(prompts.AGENT)},
        {"role": "user", "content": opening},
    ]
    turns = spent = 0
    while True:
        is_last = turns >= MAX_TURNS or spent >= MAX_TOKENS
        if is_last:
            messages.append({"role": "user", "content": prompts.LAST_TURN})
        choice = {"type": "function", "function": {"name": SUBMIT}} if is_last else "auto"
        reply, tokens = chat.complete(
            messages, tools=_DECLARED, tool_choice=choice, max_tokens=REPLY_TOKENS
        )
        turns, spent = turns + 1, spent + tokens
        if not reply.tool_calls:
            messages.append({"role": "assistant", "content": reply.content or "(nothing)"})
            messages.append({"role": "user", "content": prompts.NUDGE})
        else:
            messages.append({"role": "assistant", **reply.model_dump()})
        for number, call in enumerate(reply.tool_calls or ()):
            name, arguments = call.function.name, call.function.arguments
            if name == SUBMIT:
                try:
                    return Opinion.model_validate_json(arguments)
                except ValidationError as error:
                    answer = complaint(error)
            elif number < CALLS_A_TURN:
                answer = fence.quote("The tool says:", call_tool(folder, name, arguments))
            else:
                answer = f"Error: a turn takes {CALLS_A_TURN} calls at most."
            messages.append({"role": "tool", "tool_call_id": call.id, "content": answer})
        if is_last:
            raise fault(f"the model gave no readable verdict in {turns} turns and {spent} tokens")
