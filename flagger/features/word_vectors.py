"""word2vec vectors of a corpus's own words."""

import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Batch
from flagger.errors import import_extra
from flagger.features.counting import count_terms
from flagger.features.dictionary import Dictionary
from flagger.features.tokeniser import Tokeniser
from flagger.recipes import Features


def fit_vectors(
    features: Features, tokeniser: Tokeniser, readings: Batch, dictionary: Dictionary
) -> NDArray[np.float32]:
    """A row for each term of the dictionary; zeros for one that is too rare."""
    gensim = import_extra("gensim")
    running = count_terms(tokeniser._replace(in_order=True), readings, readings.size)
    words = np.array(running.dictionary.spellings(), object)[running.terms.indices]
    sentences = [sentence.tolist() for sentence in np.split(words, running.terms.indptr[1:-1])]
    # One worker, since with more the same data would not give the same model.
    model = gensim.models.Word2Vec(
        vector_size=features.vector_size,
        min_count=features.min_count,
        window=10,
        sample=0.001,
        workers=1,
    )
    model.build_vocab(sentences)
    vectors = np.zeros((len(dictionary.kinds), model.vector_size), np.float32)
    if len(model.wv):
        model.train(sentences, total_examples=len(sentences), epochs=model.epochs)
        for term, word in enumerate(dictionary.spellings()):
            if word in model.wv:
                vectors[term] = model.wv[word]
    return vectors
