package state

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"heatsink/internal/feature/topk"
)

func TestTheMostReadKeysAreReadBackWithoutThoseThatCannotExist(t *testing.T) {
	dir := Dir(t.TempDir())
	if got, err := dir.MostRead(); got != nil || err != nil {
		t.Errorf("a directory without the file gave %v, %v", got, err)
	}
	keys := []topk.Item{{Group: 3, Name: "\xff\x00", Weight: 2.5}, {Weight: 1e-200}, {Group: -1, Weight: 1}}
	if err := dir.SaveMostRead(keys); err != nil {
		t.Fatal(err)
	}
	if got, err := dir.MostRead(); err != nil || !reflect.DeepEqual(got, keys[:2]) {
		t.Errorf("read back %v, %v", got, err)
	}
}

func TestTheFileOfMostReadKeysKeepsItsFormat(t *testing.T) {
	for text, want := range map[string][]topk.Item{
		`{"version":1,"data":[{"key":"aw==","db":2,"reads":7}]}`:  {{Group: 2, Name: "k", Weight: 7}},
		`{"version":1,"data":[{"key":"aw==","db":-1,"reads":7}]}`: nil,
		`{"version":1,"data":[{"key":"aw==","reads":1e308}]}`:     nil,
	} {
		dir := Dir(t.TempDir())
		if err := os.WriteFile(dir.path(mostReadFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := dir.MostRead(); !reflect.DeepEqual(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func TestTheLongestListsAreCutToAFileThatCanBeRead(t *testing.T) {
	dir, longest := Dir(t.TempDir()), topk.Item{Name: strings.Repeat("k", topk.MaxNameLen), Weight: 1}
	if err := dir.SaveMostRead(slices.Repeat([]topk.Item{longest}, 2*topk.MaxSize)); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(dir.path(mostReadFile)); err != nil || info.Size() > maxFile || info.Size() < maxFile/4 {
		t.Errorf("got %v, %v", info, err)
	}
}
