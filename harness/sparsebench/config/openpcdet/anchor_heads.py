"""An anchor head's keys, with the model's post-processing."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from sparsebench.config.openpcdet.section import Section
from sparsebench.config.openpcdet.values import Fraction, Options, Size, list_of, read_nms

Anchors = list[list[float]]


def read_anchor_head(head: Section, post: Section, classes: list[str], multi: bool) -> Options:
    head.expect("CLASS_AGNOSTIC", False, default=False)
    head.expect("USE_MULTIHEAD", multi, default=False)
    post.expect("OUTPUT_RAW_SCORE", False, default=False)
    nms = post.section("NMS_CONFIG")
    nms.expect("NMS_TYPE", "nms_gpu")
    nms.expect("MULTI_CLASSES_NMS", multi, default=False)
    centred, anchors = _anchors(head)
    options = {"centred": centred, "score_threshold": post.get("SCORE_THRESH", Fraction, 0.0), **read_nms(nms)}
    options |= _coding(head.section("TARGET_ASSIGNER_CONFIG")) | _direction(head, multi)
    if not multi:
        everything = [anchor for generated in anchors for anchor in generated]
        return options | {"groups": [{"labels": list(range(len(classes))), "anchors": everything}]}
    head.expect("SEPARATE_MULTIHEAD", True, default=False)
    options |= {"multi": True, "shared_width": head.get("SHARED_CONV_NUM_FILTER", PositiveInt, None)}
    if "SEPARATE_REG_CONFIG" in head.values:
        code_size = 9 if options["velocity"] else 7
        options |= _branches(head.section("SEPARATE_REG_CONFIG"), code_size + 1 if options["sincos"] else code_size)
    return options | {"groups": _groups(head, classes, anchors)}


def _anchors(head: Section) -> tuple[bool, list[Anchors]]:
    """Whether they lie at the cells' centres, and each generator's anchors."""
    generators = head.sections("ANCHOR_GENERATOR_CONFIG")
    if not generators:
        raise head.refusal("ANCHOR_GENERATOR_CONFIG", "it lists no anchors")
    centred, anchors = generators[0].get("align_center", bool, False), []
    for generator in generators:
        generator.expect("align_center", centred, default=False, advice="All classes' anchors lie on one grid")
        # OpenPCDet fails unless the stride is that of the head's outputs.
        generator.pass_over("class_name", "matched_threshold", "unmatched_threshold", "feature_map_stride")
        (bottom,) = generator.get("anchor_bottom_heights", list_of(float, 1))
        sizes = generator.get("anchor_sizes", Annotated[list[Size], Field(min_length=1)])
        headings = generator.get("anchor_rotations", Annotated[list[float], Field(min_length=1)])
        anchors.append([[*size, bottom, heading] for size in sizes for heading in headings])
    return centred, anchors


def _coding(targets: Section) -> Options:
    targets.pass_over("NAME", "POS_FRACTION", "SAMPLE_SIZE", "NORM_BY_NUM_EXAMPLES", "MATCH_HEIGHT", "TOPK")
    targets.expect("BOX_CODER", "ResidualCoder")
    coder = targets.section("BOX_CODER_CONFIG", {})
    velocity = coder.expect("code_size", 7, 9, default=7) == 9
    return {"velocity": velocity, "sincos": coder.get("encode_angle_by_sincos", bool, False)}


def _direction(head: Section, multi: bool) -> Options:
    head.pass_over("NUM_DIR_BINS", "DIR_OFFSET", "DIR_LIMIT_OFFSET")
    if head.get("USE_DIRECTION_CLASSIFIER", bool, None) is None:  # OpenPCDet builds it for False too
        return {}
    if multi:
        head.expect("USE_DIRECTION_CLASSIFIER", True, advice="Leave it out for a head without one")
    return {
        "direction_bins": head.get("NUM_DIR_BINS", PositiveInt),
        "direction_offset": head.get("DIR_OFFSET", float),
        "direction_limit_offset": head.get("DIR_LIMIT_OFFSET", float),
    }


def _branches(separate: Section, residuals: int) -> Options:
    listed = separate.get("REG_LIST", list[Annotated[str, Field(pattern=r"^\w+:\d+$")]])
    branches = {name: int(channels) for name, channels in (entry.split(":") for entry in listed)}
    if sum(branches.values()) != residuals:
        raise separate.refusal("REG_LIST", f"its channels must add up to the {residuals} of the box coder")
    return {
        "branches": list(map(list, branches.items())),
        "middle_layers": separate.get("NUM_MIDDLE_CONV", NonNegativeInt),
        "middle_width": separate.get("NUM_MIDDLE_FILTER", PositiveInt),
    }


def _groups(head: Section, classes: list[str], anchors: list[Anchors]) -> list[Options]:
    """OpenPCDet deals the generators out to the groups' classes in order, whatever their `class_name`."""
    groups = [group.get("HEAD_CLS_NAME", list[str]) for group in head.sections("RPN_HEAD_CFGS")]
    names = [name for group in groups for name in group]
    if sorted(names) != sorted(classes) or len(names) != len(anchors) or not all(groups):
        raise head.refusal("RPN_HEAD_CFGS", "each of CLASS_NAMES needs a place in one group, and one anchor generator")
    of_class = dict(zip(names, anchors, strict=True))
    return [
        {"labels": list(map(classes.index, group)), "anchors": [anchor for name in group for anchor in of_class[name]]}
        for group in groups
    ]
