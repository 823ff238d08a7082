"""These classes hold the result of `learn_knowledge`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from kapso.formatting import table
from kapso.knowledge.pages import WikiPage
from kapso.text import one_line


@dataclass(frozen=True)
class MergeResult:
    """The ids of pages, by what the merge did to them."""

    created: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    """The pages that their source no longer yields. They are left for a person to delete."""
    index: str | None = None
    """The path of the index that holds the pages, if any."""


@dataclass(frozen=True)
class PipelineResult:
    """The pages that `learn_knowledge` extracted, what became of them, and what failed."""

    sources_processed: int = 0
    extracted_pages: list[WikiPage] = field(default_factory=list)
    merge_result: MergeResult | None = None
    """None with `skip_merge`."""
    errors: list[str] = field(default_factory=list)
    wiki_dir: str | None = None
    published: str | None = None
    """The address of the GitHub repository to which the pages were pushed for review."""

    @property
    def total_pages_extracted(self) -> int:
        return len(self.extracted_pages)

    @property
    def created(self) -> int:
        return len(self.merge_result.created) if self.merge_result else 0

    @property
    def edited(self) -> int:
        return len(self.merge_result.edited) if self.merge_result else 0

    @property
    def success(self) -> bool:
        """Whether there were no errors, or pages were extracted despite them."""
        return not self.errors or bool(self.extracted_pages)

    def to_dict(self) -> dict[str, Any]:
        """Return what `kapso learn_knowledge --json` prints."""
        names = ["success", "sources_processed", "total_pages_extracted", "created", "edited"]
        names += ["errors", "wiki_dir", "published"]
        return {name: getattr(self, name) for name in names} | {
            "merge_result": asdict(self.merge_result) if self.merge_result else None,
            "extracted_pages": [page.to_dict() for page in self.extracted_pages],
        }

    def explain(self) -> str:
        """Return a summary for a person to read."""
        pages = f"{self.total_pages_extracted}, in {self.wiki_dir}"
        rows = [("Sources", f"{self.sources_processed} read"), ("Pages", pages)]
        if merged := self.merge_result:
            counts = f"{self.created} created, {self.edited} edited"
            rows += [("Merged", f"{counts}, {len(merged.unchanged)} unchanged")]
            rows += [("Stale", one_line(", ".join(merged.stale), 400))] if merged.stale else []
            rows += [("Index", merged.index or "none: make one with index_kg to search them")]
        rows += [("Published", self.published)] if self.published else []
        return table(rows + [("Error", one_line(error, 600)) for error in self.errors])
