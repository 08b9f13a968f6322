"""A Hugging Face encoder that needs no download."""

import pytest
import torch


def tiny_encoder(folder):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "round", "heavy", "plain", "."]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    )
    torch.manual_seed(0)
    (start := transformers.BertModel(config)).save_pretrained(folder)
    return start, words
