//go:build dist && linux

package dist

import (
	"debug/buildinfo"
	"debug/elf"
	"debug/macho"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/testutil/rig"
)

func TestChecksumsCoverEveryFile(t *testing.T) {
	verdicts := run(t, filepath.Dir(built(t, "SHA256SUMS")[0]), "env", "LC_ALL=C", "sha256sum", "--check", "--strict", "SHA256SUMS")
	for _, file := range built(t, "heatsink*") {
		if !strings.Contains(verdicts, filepath.Base(file)+": OK") {
			t.Errorf("%s has no checksum", file)
		}
	}
}

func TestArchivesHoldWhatTheirNamesSay(t *testing.T) {
	for _, archive := range built(t, "*.tar.gz") {
		version, system, arch := nameOf(archive)
		t.Run(system+"_"+arch, func(t *testing.T) {
			dir := unpack(t, archive)
			binary := filepath.Join(dir, "heatsink")
			info, err := buildinfo.ReadFile(binary)
			rig.Must(t, err)
			for key, value := range map[string]string{"GOOS": system, "GOARCH": arch, "CGO_ENABLED": "0"} {
				if !slices.Contains(info.Settings, debug.BuildSetting{Key: key, Value: value}) {
					t.Errorf("it was not built with %s=%s", key, value)
				}
			}
			if !strings.Contains(read(t, binary), version) {
				t.Errorf("it lacks the version %s", version)
			}
			if needed := libraries(t, system, binary); len(needed) > 0 {
				t.Errorf("it needs %v", needed)
			}
			example, err := os.Stat(filepath.Join(dir, "deploy/heatsink.yaml"))
			rig.Must(t, err)
			if example.Mode().Perm()&0o007 != 0 {
				t.Errorf("the settings, which may come to hold passwords, have mode %v", example.Mode())
			}
			notices := read(t, filepath.Join(dir, "THIRD_PARTY_NOTICES"))
			for _, module := range append(info.Deps, &debug.Module{Path: "Go", Version: info.GoVersion}) {
				if !strings.Contains(notices, "= "+module.Path+" "+module.Version+": ") {
					t.Errorf("the notices lack %s", module.Path)
				}
			}
		})
	}
}

// libraries returns the shared libraries that a binary needs, apart from macOS's
// own, which are the only way to its kernel.
func libraries(t *testing.T, system, binary string) []string {
	t.Helper()
	if system == "linux" {
		file, err := elf.Open(binary)
		rig.Must(t, err)
		defer file.Close()
		needed, err := file.ImportedLibraries()
		rig.Must(t, err)
		return needed
	}
	file, err := macho.Open(binary)
	rig.Must(t, err)
	defer file.Close()
	needed, err := file.ImportedLibraries()
	rig.Must(t, err)
	return slices.DeleteFunc(needed, func(path string) bool {
		return strings.HasPrefix(path, "/usr/lib/") || strings.HasPrefix(path, "/System/Library/")
	})
}

func TestBinaryWorksInAnEmptyRoot(t *testing.T) {
	archive, root := built(t, "*_"+native+".tar.gz")[0], t.TempDir()
	rig.Must(t, os.Rename(filepath.Join(unpack(t, archive), "heatsink"), filepath.Join(root, "heatsink")))

	version, _, _ := nameOf(archive)
	if said := run(t, root, confined(root, "/heatsink", "version")...); said != "heatsink "+version {
		t.Errorf("it calls itself %q, want version %s", said, version)
	}
	start(t, confined(root, "/heatsink")...).expectMainJob(t)
}
