package change

import (
	"encoding/json"
	"fmt"
	"testing"
	"unicode/utf8"
)

func FuzzParseStock(f *testing.F) {
	f.Add("2 ID 1000 0 0 ME=1", uint32(7))
	f.Add(`{"batches":[{"id":"x"}],"lent":3}`, uint32(0))
	f.Fuzz(func(t *testing.T, sale string, id uint32) {
		if ParseStock([]byte(sale)); !utf8.ValidString(sale) {
			return
		}
		quoted, _ := json.Marshal(sale)
		for batches, latest := range map[string]int64{"{}": 0, fmt.Sprintf(`[{"id":1},{"id":%d}]`, id): int64(id)} {
			record := fmt.Appendf(nil, `{"batches":%s,"sale":%s,"lent":"0","settled":%d}`, batches, quoted, id)
			if got, want := ParseStock(record), (Stock{sale, true, latest, int64(id)}); got != want {
				t.Errorf("%s: got %+v, want %+v", record, got, want)
			}
		}
	})
}
