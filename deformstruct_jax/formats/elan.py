"""ELAN's .eaf files."""

import datetime
import mimetypes
from collections import Counter, defaultdict
from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from deformstruct_jax.core import limits
from deformstruct_jax.core.annotations import AnnotationRow
from deformstruct_jax.core.diagnostics import format_count, format_names, quote_text
from deformstruct_jax.core.errors import InputError
from deformstruct_jax.core.text import check_file_size, normalize_label, normalize_text
from deformstruct_jax.core.types import Segment
from deformstruct_jax.formats.kinds import parse_subject
from deformstruct_jax.formats.registry import FileFormat, ReadContext, make_per_video_writer, register_format


def _read_document(path: Path, context: ReadContext) -> list[AnnotationRow]:
    """Return the annotations of the selected tiers. A reference annotation takes its parent's times."""
    root, diagnostics = _parse_document(path), context.diagnostics
    tiers = {
        normalize_text(tier.get("TIER_ID", "")): tier.findall("ANNOTATION/*")
        for tier in root.iterfind("TIER")
    }
    participants = {
        normalize_text(tier.get("TIER_ID", "")): parse_subject(tier.get("PARTICIPANT", "").strip())
        for tier in root.iterfind("TIER")
    }
    video, origin = _read_media_link(root, path, context)
    slots = {
        slot.get("TIME_SLOT_ID"): (_parse_milliseconds(path, slot.get("TIME_VALUE", "")) + origin) / 1000
        for slot in root.iterfind("TIME_ORDER/TIME_SLOT")
        if slot.get("TIME_VALUE")
    }
    parents = _find_equal_span_parents(tiers)
    rows = []
    for tier in _select_tiers(path, tiers, context):
        subdivision_count = 0
        for annotation in tiers[tier]:
            ancestor = annotation
            for _ in tiers:  # A chain of references is no longer than the number of tiers.
                if ancestor not in parents:
                    break
                ancestor = parents[ancestor]
            start, end = (slots.get(ancestor.get(key, "")) for key in ("TIME_SLOT_REF1", "TIME_SLOT_REF2"))
            element = f"annotation {annotation.get('ANNOTATION_ID')}"
            label = normalize_label(annotation.findtext("ANNOTATION_VALUE") or "") or tier
            if ancestor.tag == "REF_ANNOTATION":
                subdivision_count += 1
            elif start is None or end is None:
                diagnostics.add_warning(
                    "annotations without times", f"{path}, {element} has no times and is skipped"
                )
            elif end < start:
                diagnostics.add_error("unreadable rows", f"{path}, {element}: the end comes before the start")
            else:
                rows.append(
                    AnnotationRow(
                        video or context.default_video,
                        start,
                        end,
                        label,
                        str(path),
                        element,
                        subject=participants[tier],
                    )
                )
        if subdivision_count:
            diagnostics.add_warning(
                "tiers of symbolic subdivisions",
                f"{path}, tier {quote_text(tier)}: skipped {format_count(subdivision_count, 'annotation')}"
                " without times (symbolic subdivisions of a parent)",
            )
    return sorted(rows, key=lambda row: row.start)


def _find_equal_span_parents(tiers: Mapping[str, list[Element]]) -> dict[Element, Element]:
    """Map each reference annotation to its parent, unless it shares the parent's span with siblings."""
    by_id = {
        annotation.get("ANNOTATION_ID", ""): annotation for tier in tiers.values() for annotation in tier
    }
    parents = {}
    for tier in tiers.values():
        child_counts = Counter(annotation.get("ANNOTATION_REF") for annotation in tier)
        for annotation in tier:
            if (parent_id := annotation.get("ANNOTATION_REF")) in by_id and child_counts[parent_id] == 1:
                parents[annotation] = by_id[parent_id]
    return parents


def _parse_document(path: Path) -> Element:
    check_file_size(path, limits.ANNOTATION_BYTES)
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not well-formed XML: {error}") from None
    if root.tag != "ANNOTATION_DOCUMENT":
        raise InputError(f"{path} is not an ELAN file: it has no ANNOTATION_DOCUMENT")
    units = next((header.get("TIME_UNITS") for header in root.iterfind("HEADER")), None)
    if units not in (None, "milliseconds"):
        raise InputError(f"{path} has TIME_UNITS={quote_text(units)}; only milliseconds are supported")
    return root


def _read_media_link(root: Element, path: Path, context: ReadContext) -> tuple[str, int]:
    """Return the first linked video, or else audio file, and its time origin in milliseconds."""
    descriptors = root.findall("HEADER/MEDIA_DESCRIPTOR")
    if not descriptors:
        return "", 0
    descriptor = min(descriptors, key=lambda item: not item.get("MIME_TYPE", "").startswith("video"))
    url = (descriptor.get("MEDIA_URL") or descriptor.get("RELATIVE_MEDIA_URL", "")).removeprefix("file:")
    # ELAN does not percent-encode its links, but other programs that write this format do.
    is_literal = "%" not in url or " " in url or context.get_duration(url) is not None
    return url if is_literal else unquote(url), _parse_milliseconds(path, descriptor.get("TIME_ORIGIN", "0"))


def _parse_milliseconds(path: Path, text: str) -> int:
    if not (text.strip().removeprefix("-").isdecimal() and len(text) < 16):
        raise InputError(f"{path}: {quote_text(text)} is not a whole number of milliseconds")
    return int(text)


def _select_tiers(path: Path, tiers: Mapping[str, list[Element]], context: ReadContext) -> list[str]:
    """Return the tiers that `--tier` selects, or the only timed one. A pattern matches no reference tier."""
    patterns, diagnostics = context.options.tiers, context.diagnostics
    timed = [name for name, tier in tiers.items() if any(item.tag == "ALIGNABLE_ANNOTATION" for item in tier)]
    if not patterns:
        if len(timed) > 1:
            raise InputError(
                f"{path} has the timed tiers {format_names(timed)}; choose with --tier, or '*' for all"
            )
        return timed
    selected = [
        name
        for name in tiers
        if name in patterns or (name in timed and any(fnmatchcase(name, item) for item in patterns))
    ]
    missing = [
        item for item in patterns if not any(name == item or fnmatchcase(name, item) for name in tiers)
    ]
    if missing and tiers:
        add_message = diagnostics.add_warning if selected else diagnostics.add_error
        add_message(
            "missing tiers",
            f"{path} has no tier {format_names(missing)}; its tiers are {format_names(tiers)}",
        )
    if "*" in patterns and (
        skipped := [name for name, tier in tiers.items() if tier and name not in selected]
    ):
        skipped_count, total_count = sum(len(tiers[name]) for name in skipped), sum(map(len, tiers.values()))
        diagnostics.add_warning(
            "files with reference tiers",
            f"{path} has {format_count(len(tiers), 'tier')} and {format_count(total_count, 'annotation')};"
            f" the {skipped_count} on {format_names(skipped)} have no times of their own,"
            " and are read only if --tier names their tier",
        )
    return selected


def _assign_tiers(segments: list[Segment]) -> dict[str, list[Segment]]:
    """Return a tier for each class, plus numbered ones for overlaps, which ELAN forbids within a tier."""
    tiers_by_label: dict[str, list[list[Segment]]] = defaultdict(list)
    for segment in segments:
        label_tiers = tiers_by_label[segment.label]
        if free_tier := next((tier for tier in label_tiers if tier[-1].end <= segment.start), None):
            free_tier.append(segment)
        else:
            label_tiers.append([segment])
    tiers = {label: label_tiers[0] for label, label_tiers in tiers_by_label.items()}
    for label, label_tiers in tiers_by_label.items():
        names = (f"{label} {number}" for number in count(2) if f"{label} {number}" not in tiers)
        tiers |= {name: tier for tier, name in zip(label_tiers[1:], names, strict=False)}
    return dict(sorted(tiers.items()))


def _serialize_document(segments: list[Segment], media_path: Path | None) -> bytes:
    root = Element(
        "ANNOTATION_DOCUMENT",
        {
            "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
            "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
        },
        AUTHOR="deformstruct",
        DATE=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        FORMAT="3.0",
        VERSION="3.0",
    )
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if media_path:
        # ELAN opens the text after "file:" as a path, without percent-decoding it.
        url = unquote(media_path.absolute().as_uri())
        mime_type = mimetypes.guess_type(media_path.name)[0] or "video/*"
        SubElement(header, "MEDIA_DESCRIPTOR", MEDIA_URL=url, MIME_TYPE=mime_type)
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(segments))
    time_order = SubElement(root, "TIME_ORDER")
    slots: list[tuple[float, str]] = []
    for name, tier_segments in _assign_tiers(segments).items():
        tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF="action", TIER_ID=name)
        if subject := tier_segments[0].subject:
            tier.set("PARTICIPANT", subject)
        for segment in tier_segments:
            number = len(slots) // 2 + 1
            start_slot, end_slot = f"ts{2 * number - 1}", f"ts{2 * number}"
            slots += [(segment.start, start_slot), (segment.end, end_slot)]
            annotation = SubElement(
                SubElement(tier, "ANNOTATION"),
                "ALIGNABLE_ANNOTATION",
                ANNOTATION_ID=f"a{number}",
                TIME_SLOT_REF1=start_slot,
                TIME_SLOT_REF2=end_slot,
            )
            SubElement(annotation, "ANNOTATION_VALUE").text = segment.action
    for seconds, slot_id in sorted(slots, key=lambda slot: slot[0]):
        SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot_id, TIME_VALUE=str(round(seconds * 1000)))
    SubElement(
        root,
        "LINGUISTIC_TYPE",
        GRAPHIC_REFERENCES="false",
        LINGUISTIC_TYPE_ID="action",
        TIME_ALIGNABLE="true",
    )
    ElementTree.indent(root)
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'.encode()
    )


register_format(
    FileFormat("ELAN", {".eaf": _read_document}, make_per_video_writer(".eaf", _serialize_document))
)
