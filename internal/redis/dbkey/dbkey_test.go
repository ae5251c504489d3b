package dbkey

import "testing"

func TestOwnerFindsTheApplicationsKey(t *testing.T) {
	key := Key{Name: "likes:{7}:a"}
	for name, want := range map[string]bool{
		key.Name: true, key.Beside("heatsink:change:v1:"): true, "heatsink:shard:{12}:99:3:" + key.Name: true,
		"heatsink:persist:v1:abc:{12}:marks": false, "heatsink:fence": false,
	} {
		if got, found := Owner(name); found != want || found && got != key.Name {
			t.Errorf("%s: got %q, %v", name, got, found)
		}
	}
}
