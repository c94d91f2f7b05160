from types import SimpleNamespace

from skillbench.agents.tools.conversation import Conversation


def test_a_full_conversation_keeps_its_start_for_most_turns():
    def measure(messages):
        return sum(len(message.content) for message in messages)

    chat = SimpleNamespace(measure=measure, settings=SimpleNamespace(prompt_room=8000))
    conversation = Conversation(chat, "Be good.", "Do it.")
    last, changes = [], 0
    for step in range(30):  # about half of them overflow
        conversation.add(f"read {step}", "x" * 500, is_skill=False)
        messages = conversation.messages()
        assert measure(messages) <= 8000
        last, changes = messages, changes + (messages[: len(last)] != last)
    assert 1 <= changes <= 4
