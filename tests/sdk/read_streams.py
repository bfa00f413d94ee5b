"""Reads one streamed answer from each API of a server, with the vendors' SDKs.

Reads the server's base URL as a JSON string, and prints what each SDK has assembled. The clients
validate every event against its type.
"""

import json
import sys

from anthropic import Anthropic
from openai import OpenAI


def read_chat(client: OpenAI) -> dict[str, object]:
    with client.chat.completions.stream(
        model="mock", messages=[{"role": "user", "content": "hi"}]
    ) as stream:
        completion = stream.get_final_completion()
    message, usage = completion.choices[0].message, completion.usage
    assert usage and usage.prompt_tokens_details
    cached = usage.prompt_tokens_details.cached_tokens
    calls = [call.function for call in message.tool_calls or []]
    return {
        "text": message.content,
        "reasoning": (message.model_extra or {}).get("reasoning_content"),
        "seal": None,
        "calls": [[call.name, json.loads(call.arguments)] for call in calls],
        "usage": [usage.prompt_tokens, cached, usage.completion_tokens],
    }


def read_responses(client: OpenAI) -> dict[str, object]:
    with client.responses.stream(
        model="mock", store=False, input=[{"role": "user", "content": "hi"}]
    ) as stream:
        text = "".join(it.delta for it in stream if it.type == "response.output_text.delta")
        response = stream.get_final_response()
    usage = response.usage
    assert usage and text == response.output_text
    [reasoning] = [item for item in response.output if item.type == "reasoning"]
    calls = [item for item in response.output if item.type == "function_call"]
    return {
        "text": text,
        "reasoning": reasoning.summary[0].text,
        "seal": reasoning.encrypted_content,
        "calls": [[call.name, json.loads(call.arguments)] for call in calls],
        "usage": [
            usage.input_tokens,
            usage.input_tokens_details.cached_tokens,
            usage.output_tokens,
        ],
    }


def read_messages(client: Anthropic) -> dict[str, object]:
    with client.messages.stream(
        model="mock", max_tokens=99, messages=[{"role": "user", "content": "hi"}]
    ) as stream:
        message = stream.get_final_message()
    usage = message.usage
    cached = usage.cache_read_input_tokens or 0
    [thinking] = [block for block in message.content if block.type == "thinking"]
    return {
        "text": "".join(block.text for block in message.content if block.type == "text"),
        "reasoning": thinking.thinking,
        "seal": thinking.signature,
        "calls": [[it.name, it.input] for it in message.content if it.type == "tool_use"],
        "usage": [usage.input_tokens + cached, cached, usage.output_tokens],
    }


def main() -> None:
    url = json.load(sys.stdin)
    openai = OpenAI(base_url=url, api_key="none", _strict_response_validation=True)
    anthropic = Anthropic(
        base_url=url.removesuffix("/v1"), api_key="none", _strict_response_validation=True
    )
    answers = {
        "OpenAi": read_chat(openai),
        "Responses": read_responses(openai),
        "Anthropic": read_messages(anthropic),
    }
    json.dump(answers, sys.stdout)


if __name__ == "__main__":
    main()
