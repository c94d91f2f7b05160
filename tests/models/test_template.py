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


def test_a_template_that_cuts_the_skill_stops_the_run():
    template = ChatTemplate(EACH.replace("BODY", "{{ m.content[:30] }}"))
    with pytest.raises(SkillbenchError, match="alters the system message"):
        template.render([Message("system", "A long skill. " * 9), CHAT[1]])


def test_the_date_is_frozen_and_training_tags_render():
    body = "{% generation %}{{ m.content }}{% endgeneration %}"
    template = ChatTemplate("{{ strftime_now('%d %b %Y') }}: " + EACH.replace("BODY", body))
    assert template.render(CHAT) == "01 Jan 2026: The skill.The task."


@pytest.mark.parametrize("source", ["{% if %}", "{{ 1 / 0 }}", "no messages"])
def test_unusable_templates(source):
    with pytest.raises(SkillbenchError, match="chat template can't be used"):
        ChatTemplate(source)
