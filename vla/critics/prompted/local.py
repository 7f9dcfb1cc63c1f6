"""A vision-language model from transformers, run in batches in this process."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vla.backbones.transformer import SEPARABLE
from vla.critics.prompted.cache import LRUCache, key, model_fingerprint
from vla.critics.prompted.question import TOP_LOGPROBS, Question, VLMClient, VLMReply, stripped
from vla.errors import HoneError
from vla.pretrained.models import pretrained, quiet, special_token_escaper, untile

_CACHED_IMAGES = 512


class LocalVLM(VLMClient):
    """Where its language model needs only an image's tokens, each image is encoded once."""

    def __init__(
        self, folder: Path, device: torch.device, image_size: int | None, batch_size: int
    ) -> None:
        dtype = torch.float32 if device.type == "cpu" else "auto"
        model, self._processor = pretrained(folder, "critic.model", dtype=dtype)
        self._model, self._batch_size = model.to(device), batch_size
        self._options = untile(self._processor, model.config, image_size, "critic.image_size")
        self._tokens = LRUCache[Tensor](_CACHED_IMAGES)
        self._escape = special_token_escaper(self._processor.tokenizer)
        self.identity = key(model_fingerprint(folder), str(model.dtype), image_size)

    def escape(self, text: str) -> str:
        return self._escape(text)

    def __call__(self, questions: Sequence[Question]) -> Iterator[tuple[int, VLMReply]]:
        def kind(number: int) -> tuple[int, int]:
            return len(questions[number].images), questions[number].tokens

        for _, group in groupby(sorted(range(len(questions)), key=kind), kind):
            alike = list(group)
            for first in range(0, len(alike), self._batch_size):
                rows = alike[first : first + self._batch_size]
                try:
                    replies = self._replies([questions[row] for row in rows])
                except torch.OutOfMemoryError as error:
                    raise HoneError(
                        "The critic's model ran out of memory. Lower critic.batch_size or "
                        "critic.image_size, or serve it elsewhere and set critic.url."
                    ) from error
                yield from zip(rows, replies, strict=True)

    @torch.no_grad()
    def _replies(self, questions: Sequence[Question]) -> list[VLMReply]:
        tokenizer, inputs = self._processor.tokenizer, self._inputs(questions)
        ends = self._model.generation_config.eos_token_id
        ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None}
        with quiet():
            output = self._model.generate(
                **inputs,
                max_new_tokens=questions[0].tokens,
                do_sample=False,
                num_beams=1,
                eos_token_id=sorted(ends),
                pad_token_id=tokenizer.pad_token_id,
                output_logits=True,
                return_dict_in_generate=True,
            )
        replies = []
        for row, ids in enumerate(output.sequences[:, -len(output.logits) :].tolist()):
            step = next((n for n, x in enumerate(ids) if stripped(tokenizer.decode([x]))), 0)
            top = output.logits[step][row].float().softmax(-1).topk(TOP_LOGPROBS)
            tokens = [tokenizer.decode([token]) for token in top.indices.tolist()]
            top_tokens = list(zip(tokens, top.values.tolist(), strict=True))
            text = tokenizer.decode(ids, skip_special_tokens=True)
            replies.append(VLMReply(text, top_tokens, cut=ends.isdisjoint(ids)))
        return replies

    def _inputs(self, questions: Sequence[Question]) -> dict[str, Tensor]:
        from PIL import Image

        model, texts = self._model, [self._prompt(question) for question in questions]
        begun = texts[0].startswith(self._processor.tokenizer.bos_token or "\0")
        inputs = self._processor(
            text=texts,
            images=[[Image.fromarray(x.pixels) for x in q.images] for q in questions],
            padding=True,
            padding_side="left",
            return_tensors="pt",
            **({"add_special_tokens": False} if begun else {}),
            **self._options,
        ).to(model.device, model.dtype)
        if model.config.model_type not in SEPARABLE:
            return {name: x for name, x in inputs.items() if name != "labels"}
        digests = [x.digest for question in questions for x in question.images]
        tokens = self._encoded(digests, inputs["pixel_values"])
        words = model.get_input_embeddings()(ids := inputs["input_ids"])
        places = (ids == model.config.image_token_id)[..., None]
        embedded = words.masked_scatter(places, tokens.to(words))
        return {"inputs_embeds": embedded, "attention_mask": inputs["attention_mask"]}

    def _encoded(self, digests: list[str], pixels: Tensor) -> Tensor:
        """The tokens of the images, which lie in `pixels` by question or all in a row."""
        known = {name: x for name in digests if (x := self._tokens.get(name)) is not None}
        if new := {name: row for row, name in enumerate(digests) if name not in known}:
            chosen = pixels.flatten(0, -4)[list(new.values())]
            seen = self._model.base_model.get_image_features(
                pixel_values=chosen[:, None] if pixels.ndim == 5 else chosen
            )
            for name, x in zip(new, seen.pooler_output, strict=True):
                known[name] = x.clone()
                self._tokens.put(name, known[name])
        return torch.cat([known[name] for name in digests])

    def _prompt(self, question: Question) -> str:
        processor, system = self._processor, question.system
        if not getattr(processor, "chat_template", None):
            parts = (x if isinstance(x, str) else processor.image_token for x in question.parts)
            return (f"{system}\n" if system else "") + "".join(parts)
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
            for part in question.parts
        ]
        messages: list[dict[str, Any]] = [{"role": "user", "content": content}]
        if system:
            messages.insert(0, {"role": "system", "content": [{"type": "text", "text": system}]})
        return processor.apply_chat_template(messages, add_generation_prompt=True)
