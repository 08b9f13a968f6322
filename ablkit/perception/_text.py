"""Perception of text with a Hugging Face encoder."""

import itertools
import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._modules import Standardise

_SENTENCE = re.compile(r"(?m)\S.*?(?:[!?;\u3002\uff01\uff1f\uff1b]|\.(?=\s)|$)")
_CHUNK = 64
_WORD_SLOTS = 1 << 15
# Adam moves all weights equally fast, so an input's scale sets how far it is fitted. At full
# scale, some hundreds of features would learn a small data set by heart.
_FEATURE_SCALE, _WORD_SCALE = 0.2, 3.0


class TextEncoder(nn.Module):
    """Scores each sentence of a text, and takes the highest score for each output.

    With `whole_text`, that is averaged with the score of the mean sentence, and each of the text's
    tokens adds a score of its own. `pooling` is how the encoder was trained to sum a sentence up:
    "mean" over its tokens, or its "first".

    A frozen encoder reads each distinct sentence once, and its features are kept.
    """

    sentence_pattern = _SENTENCE.pattern

    def __init__(
        self,
        n_outputs: int,
        shape: Sequence[int],
        model: str,
        fine_tune: bool = False,
        pooling: str = "mean",
        whole_text: bool = False,
    ) -> None:
        from transformers import AutoModel, AutoTokenizer

        super().__init__()
        if pooling not in ("mean", "first"):
            raise ValueError(f'pooling must be "mean" or "first", not {pooling!r}.')
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.encoder = AutoModel.from_pretrained(model).float().requires_grad_(fine_tune)
        self.standardise = Standardise([self.encoder.config.hidden_size], image=False)
        self.head = nn.Linear(self.encoder.config.hidden_size, n_outputs)
        self.words = None
        if whole_text:
            self.words = nn.Embedding(_WORD_SLOTS, n_outputs)
            nn.init.zeros_(self.words.weight)
        self.fine_tune, self.pooling = fine_tune, pooling
        self.longest = min(512, self.encoder.config.max_position_embeddings)
        self._words: dict[str, Tensor] = {}
        self._features: dict[str, Tensor] = {}

    def adapt(self, sample: Sequence[str]) -> None:
        """Measure the features of some texts."""
        sentences = dict.fromkeys(sentence for text in sample[:64] for sentence in _split(text))
        with torch.no_grad():
            self.standardise.fit(self._encode(list(sentences)))

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Return logits."""
        documents = [_split(text) for text in texts]
        features = self._encode(list(itertools.chain(*documents)))
        words = [] if self.words is None else list(map(self._words_of, texts))
        return self._logits(features.split(list(map(len, documents))), words)

    def forward_tokens(self, tokens: Tensor, mask: Tensor, words: Tensor) -> Tensor:
        """Return the logits of one text from tensors alone, so that it can be exported.

        `tokens` and `mask` have a row for each sentence. `words` are the distinct tokens of the
        text in lower case.
        """
        return self._logits([self._pooled(input_ids=tokens, attention_mask=mask)], [words])

    def _logits(self, documents: Sequence[Tensor], words: list[Tensor]) -> Tensor:
        scale = 1.0 if self.words is None else _FEATURE_SCALE
        features = scale * self.standardise(torch.cat(list(documents)))
        sizes = [document.shape[0] for document in documents]
        # The layer itself sees only a row for each text, which is what callers' hooks expect.
        scores = functional.linear(features, self.head.weight, self.head.bias)
        highest = torch.stack([part.amax(dim=0) for part in scores.split(sizes)])
        if self.words is None:
            return highest
        means = torch.stack([part.mean(dim=0) for part in features.split(sizes)])
        slots = torch.cat(words).to(highest.device) % _WORD_SLOTS
        bags = self.words(slots).split([own.shape[0] for own in words])
        ones = highest.new_ones(())
        own = torch.stack([bag.sum(dim=0) * (ones * bag.shape[0]).rsqrt() for bag in bags])
        return (highest + self.head(means)) / 2 + _WORD_SCALE * own

    def _words_of(self, text: str) -> Tensor:
        if text not in self._words:
            tokens = self.tokenizer(text.lower(), verbose=False)["input_ids"]
            self._words[text] = torch.tensor(sorted(set(tokens)) or [0])
        return self._words[text]

    def _encode(self, sentences: list[str]) -> Tensor:
        self.encoder.train(self.training and self.fine_tune)
        features, device = {} if self.fine_tune else self._features, self.head.weight.device
        new = sorted({s for s in sentences if s not in features}, key=lambda s: (len(s), s))
        for start in range(0, len(new), _CHUNK):
            chunk = new[start : start + _CHUNK]
            tokens = self.tokenizer(
                chunk, padding=True, truncation=True, max_length=self.longest, return_tensors="pt"
            )
            features.update(zip(chunk, self._pooled(**tokens.to(device)), strict=True))
        return torch.stack([features[sentence].to(device) for sentence in sentences])

    def _pooled(self, **tokens: Tensor) -> Tensor:
        states, mask = self.encoder(**tokens).last_hidden_state, tokens["attention_mask"][..., None]
        if self.pooling == "first":
            mask = mask * (mask.cumsum(dim=1) == 1)
        return (states * mask).sum(dim=1) / mask.sum(dim=1)


def _split(text: str) -> list[str]:
    if not isinstance(text, str):
        raise TypeError(f"A text encoder takes strings, not {type(text).__name__}.")
    return [sentence.strip() for sentence in _SENTENCE.findall(text)] or [""]
