from collections import Counter

from tpgsr.model.decoding.word_list import parse_word_list
from tpgsr.training.word_list import build_word_list, read_scowl_odds


def test_read_scowl_odds_uses_most_common_level(tmp_path):
    (tmp_path / "english-words.10").write_text("Exit\nexit's\ndon't\n")
    (tmp_path / "british-words.50").write_text("exit\nharbour\n")
    (tmp_path / "english-words.95").write_text("zyzzyva\n")
    assert read_scowl_odds(tmp_path) == {"exit": 50, "don't": 50, "harbour": 2}


def test_build_word_list_ranks_by_frequency_and_omits_obscenities_and_rare_short_strings():
    counts = Counter(hotel=400, marriott=16, atm=9, xqz=4, smut=100, smutty=100, a=1000)
    counts["the"] = 1_000_000 - counts.total()
    dictionary = {"hotel": 20, "don't": 50, "smut": 4}
    word_list = build_word_list(dictionary, counts, {"łódź": 4, "hotel": 1, "ża": 1}, {"smut", "smutty"})
    expected = {"the": 600, "hotel": 260, "marriott": 52, "don't": 50, "atm": 39, "smut": 4, "łódź": 26}
    assert parse_word_list(word_list) == expected
