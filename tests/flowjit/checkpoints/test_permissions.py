"""What `flow.save` does to a file that is there already."""

import errno
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors

import flowjit as flow
from flowjit.checkpoints import safetensors_io

ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
# The owner, user 1234, the group, the mask and the others.
_ENTRIES = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
ONE_MORE_READER = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *x) for x in _ENTRIES)


@pytest.fixture
def path(tmp_path):
    flow.save("old", tmp_path / "x")
    return tmp_path / "x"


def mode(path):
    return os.stat(path).st_mode & 0o7777


def test_a_read_only_file_is_left_alone(path):
    path.chmod(0o444)
    (link := path.with_name("link")).symlink_to(path)
    for name in (path, link):
        with pytest.raises(PermissionError, match=f"save: .*read-only.*{name.name}"):
            flow.save("new", name)
    assert (flow.load(path), sorted(os.listdir(path.parent))) == ("old", ["link", "x"])


def test_a_file_that_only_others_may_write_is_left_alone(path, monkeypatch):
    def refusing(name, flags, *args, **options):
        """Root, who may run this test, would not be refused."""
        if name == path and flags & os.O_WRONLY:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(name, flags, *args, **options)

    real_open = os.open
    path.chmod(0o464)
    monkeypatch.setattr(os, "open", refusing)
    with pytest.raises(PermissionError, match="save: "):
        flow.save("new", path)
    assert flow.load(path) == "old"


def test_a_link_and_a_mode_are_kept(path):
    path.chmod(0o664)
    (link := path.with_name("link")).symlink_to("x")
    flow.save("new", str(link))
    assert (flow.load(path), mode(path), link.is_symlink()) == ("new", 0o664, True)


def test_a_private_file_is_never_public(path, monkeypatch):
    def watching(tensors, name, metadata):
        folders.append((name.parent.parent, mode(name.parent)))
        safetensors.serialize_file(tensors, name, metadata)
        name.chmod(0o666)  # Nothing may depend on the mode that the library chooses.

    def replacing(source, target):
        renamed.append(mode(source))
        real_replace(source, target)

    real_replace, folders, renamed = Path.replace, [], []
    monkeypatch.setattr(safetensors_io, "serialize_file", watching)
    monkeypatch.setattr(Path, "replace", replacing)
    path.chmod(0o600)
    flow.save("new", path)
    assert (folders, renamed, mode(path)) == ([(path.parent, 0o700)], [0o600], 0o600)


@pytest.mark.parametrize("umask", [0o002, 0o027, 0o177])
def test_a_new_file_follows_the_umask(tmp_path, umask):
    before = os.umask(umask)
    try:
        flow.save("new", tmp_path / "x")
    finally:
        os.umask(before)
    assert mode(tmp_path / "x") == 0o666 & ~umask


def test_a_new_file_gets_what_its_folder_gives_any_other(tmp_path):
    os.chown(tmp_path, -1, 4321 if os.geteuid() == 0 else max(os.getgroups()))
    tmp_path.chmod(0o2770)
    os.setxattr(tmp_path, DEFAULT_ACL, ONE_MORE_READER)
    flow.save("new", ours := tmp_path / "x")
    (other := tmp_path / "y").touch()
    found, expected = ((mode(x), x.stat().st_gid, os.getxattr(x, ACL)) for x in (ours, other))
    assert found == expected


def test_the_owner_and_the_group_are_kept(path):
    owners = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups()))
    os.chown(path, *owners)
    flow.save("new", path)
    assert (path.stat().st_uid, path.stat().st_gid) == owners


@pytest.mark.parametrize(("before", "after"), [(0o660, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_another_group_gains_nothing(path, monkeypatch, before, after):
    def in_another_group(descriptor):
        fields = list(real_fstat(descriptor))
        return os.stat_result([*fields[:5], fields[5] + 1, *fields[6:]])

    real_fstat = os.fstat
    path.chmod(before)
    monkeypatch.setattr(os, "fstat", in_another_group)
    flow.save("new", path)
    assert mode(path) == after


def test_an_access_control_list_is_kept_and_none_is_gained(path):
    os.setxattr(path.parent, DEFAULT_ACL, ONE_MORE_READER)
    flow.save("new", path)
    assert ACL not in os.listxattr(path)
    os.removexattr(path.parent, DEFAULT_ACL)
    os.setxattr(path, ACL, ONE_MORE_READER)
    flow.save("newer", path)
    assert (os.getxattr(path, ACL), mode(path)) == (ONE_MORE_READER, 0o640)


def test_a_pipe_is_written_to_and_read_from(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(flow.load, pipe)
        flow.save([1, 2], pipe)
    assert found.result() == [1, 2] and pipe.is_fifo()
