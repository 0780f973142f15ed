"""One question to the keeper, as the caller's process knows it."""

from dataclasses import dataclass, field

from zmr.client.result import Outputs
from zmr.data.codec import Codec
from zmr.errors import ClusterError, Error, explain
from zmr.protocol.mail import Question, Reply
from zmr.protocol.model import LocalBlob


@dataclass(kw_only=True)
class Errand:
    """Its cluster writes the last three, under that cluster's `changed`."""

    question: Question
    patience: float  # seconds for which the keeper may be silent
    bundle: LocalBlob | None = None
    codec: Codec = field(default_factory=Codec)
    news: Reply | None = None
    end: Reply | Error | None = None
    outputs: Outputs | None = None

    def conclude(self, end: Reply | Error, results: list[LocalBlob]) -> None:
        try:
            self.outputs = Outputs(results, self.codec)
            self.end = end
        except (OSError, Error) as error:
            self.end = ClusterError(f"this machine can't store the result: {explain(error)}")
