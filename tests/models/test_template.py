import pytest

from skillbench import SkillbenchError
from skillbench.models.template import ChatTemplate, Message

pytestmark = pytest.mark.quick

CHAT = [Message("system", "The skill."), Message("user", "The task.")]
EACH = "{% for m in messages %}BODY{% endfor %}"


@pytest.mark.parametrize(
    "body",
    [
        "{% if m.role != 'system' %}[{{ m.content }}]{% endif %}",
        "{% if m.role == 'system' %}{{ raise_exception('No.') }}{% endif %}[{{ m.content }}]",
    ],
    ids=["drops", "refuses"],
)
def test_with_no_system_role_the_skill_moves_to_the_users_turn(body):
    template = ChatTemplate(EACH.replace("BODY", body))
    assert not template.has_system_role
    assert template.render(CHAT) == "[The skill.\n\nThe task.]"


@pytest.mark.parametrize(
    "body",
    [
        "{{ m.content.replace('/think', '') }}",
        "{{ m.content.split('</think>')[-1] }}",
        "{{ m.content[:30] }}",
        "{{ m.content }}{% if '/think' in m.content %}Reasoning: on{% endif %}",
    ],
    ids=["deletes", "splits", "cuts", "obeys"],
)
def test_a_template_can_neither_alter_nor_obey_a_message(body):
    text = "In src/thinking.py, keep `</think>` and \\1 and \U0010fffd0\U0010fffd."
    chat = [Message(role, text) for role in ("system", "user", "assistant", "user")]
    assert ChatTemplate(EACH.replace("BODY", body)).render(chat) == 4 * text


def test_a_template_still_trims_a_message_and_sees_an_empty_one():
    template = ChatTemplate(EACH.replace("BODY", "[{{ m.content.rstrip() or 'Be kind.' }}]"))
    assert template.render([Message("system", "\n"), Message("user", " a\n b \n")]) == (
        "[Be kind.][ a\n b]"
    )


def test_a_template_that_drops_a_turn_stops_the_run():
    template = ChatTemplate("{{ messages[-1].content }}")
    with pytest.raises(SkillbenchError, match="drops or alters the user message"):
        template.render([CHAT[1], Message("assistant", "Done."), Message("user", "Again.")])


def test_the_date_is_frozen_and_training_tags_render():
    body = "{% generation %}{{ m.content }}{% endgeneration %}"
    template = ChatTemplate("{{ strftime_now('%d %b %Y') }}: " + EACH.replace("BODY", body))
    assert template.render(CHAT) == "01 Jan 2026: The skill.The task."


@pytest.mark.parametrize("source", ["{% if %}", "{{ 1 / 0 }}", "no messages"])
def test_unusable_templates(source):
    with pytest.raises(SkillbenchError, match="chat template can't be used"):
        ChatTemplate(source)


@pytest.mark.parametrize(
    "is_on",
    [
        "enable_thinking",
        "thinking",
        "reasoning is undefined or reasoning",
        "not disable_reasoning",
        "thinking_budget != 0",
        "thinking_mode == 'enabled'",
    ],
)
def test_thinking_is_switched_by_whatever_name_a_template_reads(is_on):
    source = EACH.replace("BODY", "{{ m.content }}") + f"[{{{{ 'on' if {is_on} else 'off' }}}}]"
    off, on = (ChatTemplate(source, thinking=thinking) for thinking in (False, True))
    assert off.render(CHAT) == "The skill.The task.[off]"
    assert on.render(CHAT) == "The skill.The task.[on]"
    assert not on.ignores_thinking


def test_a_system_message_does_not_displace_the_request_to_think():
    default = "{% if messages[0].role != 'system' and thinking %}[Think first.]{% endif %}"
    source = default + EACH.replace("BODY", "[{{ m.content }}]")
    assert ChatTemplate(source).render(CHAT) == "[The skill.][The task.]"
    thinking = ChatTemplate(source, thinking=True)
    assert thinking.render(CHAT) == "[Think first.][The skill.\n\nThe task.]"
