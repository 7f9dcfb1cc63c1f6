import random

from algos.supervised.grounding import substituted


def test_substitution_keeps_the_words_that_every_paraphrase_has():
    paraphrases = ["lift the red cube", "raise the red block", "the red box goes up"]
    assert substituted(paraphrases, ["word"], 1.0, random.Random(0)) == [
        "word the red word",
        "word the red word",
        "the red word word up",
    ]
    assert substituted(paraphrases[:1], ["word"], 1.0, random.Random(0)) == paraphrases[:1]
