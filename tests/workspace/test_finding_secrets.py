"""Made-up secrets, as commands and files of settings spell them."""

import pytest

from skillbench.workspace.secrets import Redactor, holds_a_key, secrets_in_file

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("command", "holds"),
    [
        ("OPENAI_API_KEY=sk-madeUp998877 agent", True),
        ("agent --yes --api-key 'madeUp998877'", True),
        ("agent --token=madeUp998877", True),
        ("curl -H 'Authorization: Bearer madeUp998877'", True),
        ("agent https://me:madeUp998877@localhost/v1", True),
        ('OPENAI_API_KEY="$MY_KEY_2024" agent --token $(cat token1.txt)', False),
        ("OPENAI_API_KEY=sk-no-key-required agent --max-tokens 40960000", False),
        ("agent --model qwen3.5-4b --key /run/keys/1 --url http://localhost:8080/v1", False),
    ],
)
def test_a_key_that_is_typed_into_a_command(command, holds):
    assert holds_a_key(command) is holds


@pytest.mark.parametrize(
    ("file", "printed"),
    [
        ("tls:\n  key: |\n    MIImadeUpLine1abcdefgh\n", "MIImadeUpLine1abcdefgh"),
        ("PASSWORD='m4de/Up+a 99'", "m4de%2FUp%2Ba+99"),
    ],
)
def test_an_indented_key_or_a_password_in_a_form(file, printed):
    assert Redactor().including(secrets_in_file(file)).redact(printed) in ("$SECRET", "$PASSWORD")
