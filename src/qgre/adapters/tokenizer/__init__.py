"""The Tokenizer port, over transformers."""

from qgre.adapters.tokenizer.pretrained import PretrainedTokenizer, load_tokenizer

__all__ = ["PretrainedTokenizer", "load_tokenizer"]
