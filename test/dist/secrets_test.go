//go:build dist && linux

package dist

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"heatsink/internal/testutil/rig"
)

// expectShared checks that a path has that mode, and belongs to root and the service's group.
func (s system) expectShared(t *testing.T, name string, mode fs.FileMode) {
	t.Helper()
	info, err := os.Stat(s.path(name))
	rig.Must(t, err)
	if info.Mode().Perm() != mode {
		t.Errorf("%s has mode %o, want %o", name, info.Mode().Perm(), mode)
	}
	group := regexp.MustCompile(`(?m)^heatsink:[^:]*:(\d+):`).FindStringSubmatch(read(t, s.path("etc/group")))[1]
	if owner := info.Sys().(*syscall.Stat_t); isRoot() && (owner.Uid != 0 || strconv.Itoa(int(owner.Gid)) != group) {
		t.Errorf("%s belongs to %d:%d, want 0:%s", name, owner.Uid, owner.Gid, group)
	}
}

func TestOnlyRootAndTheServiceCanReadANewInstall(t *testing.T) {
	deb, s, other := built(t, "*_"+runtime.GOARCH+".deb")[0], newSystem(t), newSystem(t)
	s.dpkg(t, "--install", deb)
	s.expectShared(t, etc, 0o750)
	s.expectShared(t, settings, 0o640)
	s.expectShared(t, token, 0o640)

	first := read(t, s.path(token))
	other.dpkg(t, "--install", deb)
	if !regexp.MustCompile(`^[0-9a-f]{64}\n$`).MatchString(first) || first == read(t, other.path(token)) {
		t.Errorf("the token %q is not random", first)
	}
	if s.dpkg(t, "--install", deb); read(t, s.path(token)) != first {
		t.Error("an upgrade changed the token")
	}
}

// openPackage builds an earlier package, whose settings everyone can read.
func openPackage(t *testing.T) string {
	t.Helper()
	tree, deb := system(t.TempDir()), filepath.Join(t.TempDir(), "open.deb")
	tree.write(t, "DEBIAN/control", "Package: heatsink\nVersion: 0~\nArchitecture: all\nMaintainer: test\nDescription: test\n", 0o644)
	tree.write(t, "DEBIAN/conffiles", "/"+settings+"\n", 0o644)
	tree.write(t, settings, "observe: true\n", 0o644)
	run(t, string(tree), "dpkg-deb", "--root-owner-group", "--nocheck", "--build", ".", deb)
	return deb
}

func TestAnUpgradeClosesWhatEveryoneCouldRead(t *testing.T) {
	for name, text := range map[string]string{"untouched": "observe: true\n", "edited": "upstream: redis://:secret@redis\n"} {
		t.Run(name, func(t *testing.T) {
			s := newSystem(t)
			s.dpkg(t, "--install", openPackage(t))
			s.write(t, settings, text, 0o644)
			s.write(t, etc+"/redis password", "secret", 0o664)
			s.write(t, token, "the operator's", 0o644)
			s.write(t, etc+"/environment", "REDIS_PASSWORD=secret", 0o600)

			s.dpkg(t, "--install", built(t, "*_"+runtime.GOARCH+".deb")[0])
			s.expectShared(t, etc, 0o750)
			for _, file := range []string{settings, etc + "/redis password", token} {
				s.expectShared(t, file, 0o640)
			}
			closed, err := os.Stat(s.path(etc + "/environment"))
			rig.Must(t, err)
			if closed.Mode().Perm() != 0o600 || read(t, s.path(token)) != "the operator's" {
				t.Errorf("the operator's own files have changed: mode %v, token %q", closed.Mode(), read(t, s.path(token)))
			}
		})
	}
}
