"""Which statement a phrase reaches. These phrases are not those of `benchmarks/phrases.csv`."""

import random
import string
from pathlib import Path

import pytest

from napari_evseg.evidence.finding import candidates_of
from napari_evseg.evidence.matching import DENIAL, Candidate, match
from src_models.errors import EvsegError
from src_models.evseg.evidence.bank import read_bank

RECORDS = Path(__file__).parents[1] / "training" / "starter_records"
NAMED, UNNAMED = (
    tuple(one._replace(is_reliable=True) for one in candidates_of(read_bank(RECORDS / path)))
    for path in ("starter-3/bank.json", "starter-2/bank.json")
)


def reached(phrase, bank=NAMED):
    index = match(phrase, bank).statement
    return None if index is None else (*bank[index].names, bank[index].text)[0]


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("necrosis", "tumour necrosis|necorsis|dead tissue|Which slides have necrosis?"),
        ("granulomas", "non-necrotising granulomata|foreign body giant cells"),
        ("normal glands", "non-neoplastic glands|glands without atypia|prostate glands"),
        ("infiltrating glands", "angulated glands"),
        ("irregular glands", "malignant glands|colonic adenocarcinoma"),
        ("intestinal glands", "crypts of Lieberkühn|normal colon"),
        ("lost polarity", "loss of nuclear polarity|polarity is lost"),
        ("lymphocytes", "TILs|lymphocites in the stroma"),
        ("single-cell infiltration", "Indian file|tumour budding"),
        ("blood", "haemorrhage|RBCs"),
        ("blur", "not in focus|out-of-focus"),
        (None, "skeletal muscle|liver cancer|perineural invasion|mitoses in glands|benign nests"),
        (None, "muscle car|bed sheets|keratin shampoo|a stroke of luck|neurosis|the|123|???"),
    ],
)
def test_phrases_reach_what_they_mean(name, phrases):
    assert {phrase: reached(phrase) for phrase in phrases.split("|")} == dict.fromkeys(
        phrases.split("|"), name
    )


@pytest.mark.parametrize("bank", [NAMED, UNNAMED])
def test_each_text_and_name_reaches_its_own_statement(bank):
    for index, one in enumerate(bank):
        assert {match(text.upper(), bank).statement for text in (one.text, *one.names)} == {index}


def test_a_bank_without_names_is_searched_by_its_texts():
    assert reached("muscularis propria", UNNAMED).startswith("Smooth muscle")
    assert reached("colonic mucosa", UNNAMED).startswith("Orderly normal glands")
    assert reached("hepatocytes", UNNAMED) is None


@pytest.mark.parametrize("phrase", ["no necrosis", "necrosis is absent", "necrosis-free tumor"])
def test_a_denial_reaches_nothing_and_is_offered_the_thing_itself(phrase):
    found = match(phrase, NAMED)
    assert (found.statement, found.hint, NAMED[found.nearest[0]].names[0]) == (
        None,
        DENIAL,
        "necrosis",
    )


def test_a_users_bank_is_found_by_words_that_the_thesaurus_lacks():
    bank = (
        Candidate("Rosenthal fibres lie between the cells.", (), True, True),
        Candidate("Zellen bilden Drüsen.", ("Drüsen", "Adeno-Muster"), True, False),
    )
    phrases = "rosental", "Rosenthal fibers", "drusen", "adeno muster", "between", "Rosenthal vase"
    assert [match(phrase, bank).statement for phrase in phrases] == [0, 0, 1, 1, None, None]
    assert match("tea", bank).nearest == (0,)


def test_random_letters_reach_nothing_and_bad_phrases_are_refused():
    rng = random.Random(0)
    for _ in range(100):
        phrase = "x" + "".join(rng.choices(string.printable + "éß字", k=rng.randrange(8, 20)))
        assert reached(phrase) is None
    for phrase, complaint in ((" \n", "empty"), ("fat " * 300, "too long")):
        with pytest.raises(EvsegError, match=complaint):
            match(phrase, NAMED)
