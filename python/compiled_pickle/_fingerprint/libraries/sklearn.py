"""Leaves out what use changes in a scikit-learn estimator without changing its results."""

from ..rules import Method, Rule, Rules

RULES: Rules = {
    # A vectorizer keeps the address of the stop words that it has checked.
    "sklearn:_VectorizerMixin": Rule(Method.ATTRIBUTES, ignored=["_stop_words_id"]),
}
