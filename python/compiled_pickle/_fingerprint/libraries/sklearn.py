"""What using a scikit-learn estimator changes in it without changing its results."""

from ..rules import Method, Rule, Rules

RULES: Rules = {
    # It is the address of the stop words, by which a vectorizer knows that it has checked them.
    "sklearn:_VectorizerMixin": Rule(Method.ATTRIBUTES, ignored=["_stop_words_id"]),
}
