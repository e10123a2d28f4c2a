"""An arm's known geometry: reading it from a URDF, and writing a fit back into one."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from scipy import linalg
from scipy.spatial.transform import Rotation

from motorlearn.agents.extras import import_extra
from motorlearn.arrays import Array, Data, Mask

_MOVING = ("revolute", "continuous", "prismatic")


class Part(NamedTuple):
    """A link of the URDF, as it lies in the body that one joint carries."""

    link: str
    pose: Array  # (4, 4), from its frame to the body's
    moments: Array  # (4, 4): ∫(r, 1)(r, 1)ᵀ dm in its own frame


class Geometry(NamedTuple):
    """Joints from the base out, where each reads zero. Vectors are in the root link's axes.

    Attributes:
        text: The URDF.
        held: Where its other joints are locked, if not at zero.
        positions: Of each joint, from the one before.
        bodies: The links that each joint carries and no later one does, its own child first.
    """

    text: bytes
    names: tuple[str, ...]
    held: dict[str, float]
    sliding: Mask
    axes: Array
    positions: Array
    bodies: list[list[Part]]

    @property
    def moments(self) -> Array:
        """Each body's, about its joint, as the URDF has them."""
        return np.array([_summed(parts) for parts in self.bodies])

    def to_data(self) -> Data:
        return {"text": np.frombuffer(self.text, np.uint8), "names": self.names, "held": self.held}

    def written(self, moments: Array, rotors: Array) -> bytes:
        """The URDF with each body's ``moments``, and each joint's inertia and two frictions."""
        builder = ElementTree.TreeBuilder(insert_comments=True)
        robot = ElementTree.fromstring(self.text, ElementTree.XMLParser(target=builder))
        named = {(element.tag, element.get("name")): element for element in robot}
        for name, parts, body, rotor in zip(self.names, self.bodies, moments, rotors, strict=True):
            # Attached links keep their masses, or as much as leaves the first link a real body.
            rest = _summed(parts[1:])
            kept = min(1.0, 0.9 / max(linalg.eigvalsh(rest, body).max(), 1e-9))
            for part in parts[1:]:
                if kept < 1 and part.moments[3, 3] > 0:
                    _set_inertial(named["link", part.link], kept * part.moments)
            back = np.linalg.inv(parts[0].pose)
            _set_inertial(named["link", parts[0].link], back @ (body - kept * rest) @ back.T)
            joint = named["joint", name]
            _replace(joint, "dynamics", damping=rotor[1], friction=rotor[2])
            joint.append(ElementTree.Comment(f" rotor inertia (armature): {rotor[0]:.6g} "))
        ElementTree.indent(robot)
        return bytes(ElementTree.tostring(robot, "utf-8", xml_declaration=True))


def match_joints(text: bytes, labels: tuple[str, ...]) -> tuple[str, ...]:
    """The joint of each column: that which it is named after, or else the next from the base."""
    joints = _parse(text).joints
    moving = [joint.name for joint in joints if joint.type in _MOVING]
    paths = list(_paths(joints, _root(joints)))
    moving.sort(key=len, reverse=True)  # "joint10" before "joint1"
    named = tuple(next((name for name in moving if name in label), "") for label in labels)
    if all(named) and len(set(named)) == len(named):
        chains = {tuple(name for name in path if name in named) for path in paths}
        if named not in chains:
            longest = max(chains, key=len)
            raise ValueError(
                f"The joints {', '.join(named)} do not run from the base out in the URDF, which "
                f"has {', '.join(longest)} in a row. Name the columns in that order."
            )
        return named
    chains = {path[: len(labels)] for path in paths if len(path) >= len(labels)}
    if len(chains) != 1:
        raise ValueError(
            f"The URDF has {len(chains) or 'no'} chains of {len(labels)} joints from its root. "
            f"Name the logs' columns after its joints: {', '.join(sorted(moving))}."
        )
    return chains.pop()


def read_geometry(text: bytes, names: tuple[str, ...], held: dict[str, float]) -> Geometry:
    """These joints' geometry. Any other is locked where it is ``held``, or else at zero."""
    robot = _parse(text)
    links = {link.name: link for link in robot.links}
    axes, origins = np.zeros((2, len(names), 3))
    sliding, bodies = np.zeros(len(names), dtype=bool), [list[Part]() for _ in names]
    waiting = [(_root(robot.joints), np.eye(4), -1)]
    while waiting:
        link, pose, body = waiting.pop()
        if body >= 0:
            within = _pose(np.zeros(3), -origins[body]) @ pose
            bodies[body].append(Part(link, within, _moments(links[link].inertial)))
        for joint in (joint for joint in robot.joints if joint.parent == link):
            frame = pose if joint.origin is None else pose @ joint.origin
            slides, axis = joint.type == "prismatic", joint.axis / (linalg.norm(joint.axis) or 1)
            if joint.name in names:
                own = names.index(joint.name)
                axes[own], origins[own], sliding[own] = frame[:3, :3] @ axis, frame[:3, 3], slides
                waiting.append((joint.child, frame, own))
            else:
                move = axis * held.get(joint.name, 0.0)
                locked = frame @ _pose(move * (not slides), move * slides)
                waiting.append((joint.child, locked, body))
    positions = np.diff(origins, axis=0, prepend=origins[:1])
    return Geometry(text, names, held, sliding, axes, positions, bodies)


def _parse(text: bytes) -> Any:
    library = import_extra("yourdfpy", "urdf")
    try:
        ElementTree.fromstring(text)  # The library would read what it can of a broken file.
        robot = library.URDF.load(
            io.BytesIO(text), build_scene_graph=False, load_meshes=False
        ).robot
    except (ElementTree.ParseError, ValueError, KeyError, AttributeError, TypeError) as error:
        raise ValueError(
            f"The geometry is not a valid URDF ({error}). Expand any xacro first."
        ) from error
    links, children = {link.name for link in robot.links}, [joint.child for joint in robot.joints]
    ends = {*children} | {joint.parent for joint in robot.joints}
    if not ends <= links or len(ends - {*children}) != 1 or len({*children}) < len(children):
        raise ValueError("The geometry's joints do not join its links into one tree.")
    return robot


def _root(joints: list[Any]) -> str:
    return str(({joint.parent for joint in joints} - {joint.child for joint in joints}).pop())


def _paths(joints: list[Any], link: str) -> Iterator[tuple[str, ...]]:
    """The moving joints on the way from this link to each tip."""
    onward = [joint for joint in joints if joint.parent == link]
    for joint in onward:
        own = (joint.name,) if joint.type in _MOVING else ()
        yield from (own + rest for rest in _paths(joints, joint.child))
    if not onward:
        yield ()


def _pose(turn: Array, shift: Array) -> Array:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(turn).as_matrix(), shift
    return pose


def _moments(inertial: Any) -> Array:
    if inertial is None or not inertial.mass:
        return np.zeros((4, 4))
    tensor = np.zeros((3, 3)) if inertial.inertia is None else inertial.inertia
    central = linalg.block_diag(np.trace(tensor) / 2 * np.eye(3) - tensor, inertial.mass)
    pose = np.eye(4) if inertial.origin is None else inertial.origin
    return np.asarray(pose @ central @ pose.T)


def _summed(parts: list[Part]) -> Array:
    return sum((part.pose @ part.moments @ part.pose.T for part in parts), np.zeros((4, 4)))


def _set_inertial(link: ElementTree.Element, moments: Array) -> None:
    mass, centre = moments[3, 3], moments[:3, 3] / moments[3, 3]
    second = moments[:3, :3] - mass * np.outer(centre, centre)
    tensor = np.trace(second) * np.eye(3) - second
    inertial = _replace(link, "inertial")
    _replace(inertial, "origin", xyz=centre, rpy=np.zeros(3))
    _replace(inertial, "mass", value=mass)
    entries = zip(*np.triu_indices(3), strict=True)
    _replace(inertial, "inertia", **{f"i{'xyz'[i]}{'xyz'[j]}": tensor[i, j] for i, j in entries})


def _replace(parent: ElementTree.Element, tag: str, **numbers: Any) -> ElementTree.Element:
    for old in parent.findall(tag):
        parent.remove(old)
    texts = {key: " ".join(map(repr, np.ravel(x).tolist())) for key, x in numbers.items()}
    return ElementTree.SubElement(parent, tag, texts)
