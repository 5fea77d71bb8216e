"""What `flow.save` does to a file that is there already."""

import errno
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

import flowjit as flow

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


def test_a_private_file_is_never_public_and_a_new_one_follows_the_umask(path, monkeypatch):
    def watching(name, flags, *args, **options):
        descriptor = real_open(name, flags, *args, **options)
        modes.extend([mode(descriptor)] * bool(flags & os.O_CREAT))
        return descriptor

    real_open, modes, umask = os.open, [], os.umask(0o002)
    monkeypatch.setattr(os, "open", watching)
    path.chmod(0o600)
    try:
        flow.save("new", path)
        flow.save("new", path.with_name("y"))
    finally:
        os.umask(umask)
    assert modes == [mode(path), mode(path.with_name("y"))] == [0o600, 0o664]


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
