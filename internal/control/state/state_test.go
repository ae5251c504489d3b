package state

import (
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"heatsink/internal/control/held"
)

func someKeys() Keys {
	return Keys{
		Hot:     held.List{{DB: 3, Name: "\xff\x00"}: {}, {}: {}},
		Pins:    held.List{{Name: "pin"}: time.UnixMilli(1_900_000_000_000)},
		Prewarm: held.List{},
		Ahead:   -time.Hour,
	}
}

func TestASaveReplacesTheFileWhole(t *testing.T) {
	dir := Dir(t.TempDir())
	path := dir.path(keysFile)
	if err := dir.SaveKeys(Keys{}); err != nil {
		t.Fatal(err)
	}
	before, _ := os.ReadFile(path)
	reader, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()

	if err := dir.SaveKeys(someKeys()); err != nil {
		t.Fatal(err)
	}
	if seen, _ := io.ReadAll(reader); len(seen) == 0 || string(seen) != string(before) {
		t.Errorf("the old file was written to: %s", seen)
	}
	if got, err := dir.Keys(); err != nil || !reflect.DeepEqual(got, someKeys()) {
		t.Errorf("read back %v, %v", got, err)
	}
	if files, _ := os.ReadDir(string(dir)); len(files) != 1 {
		t.Errorf("left %v", files)
	}
}

func TestAFileThatCannotBeUsedGivesNothingAndSaysWhy(t *testing.T) {
	for text, why := range map[string]string{
		"":                                "is damaged",
		"\x00\x00\x00":                    "is damaged",
		"{}":                              "is damaged",
		`{"version":1,"data":{"hot":[{`:   "is damaged",
		`{"version":2,"data":"any form"}`: "has format 2, and this heatsink reads format 1",
		`{"version":1,"data":{"hot":[{"key":"aw=="}],"pins":[{"key":"aw==","db":-1}]}}`: "is damaged",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(Dir(dir).path(keysFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if keys, err := Dir(dir).Keys(); err == nil || !strings.Contains(err.Error(), "hot.json "+why) || len(keys.Hot) > 0 {
			t.Errorf("%q: got %v, %v", text, keys, err)
		}
	}
}

func TestAPathThatIsNoDirectoryHasNothingAndCannotBeWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if Dir(path).Check() == nil || Dir(path).SaveItems(Items{}) == nil {
		t.Error("it can be written")
	}
	if _, err := Dir(path).Items(); err != nil {
		t.Error(err)
	}
}
