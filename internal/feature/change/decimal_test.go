package change

import (
	"testing"

	"pgregory.net/rapid"

	"heatsink/internal/redis/script"
	"heatsink/internal/testutil/redistest"
)

func TestLuaAndGoAgreeOnNumbersAndTheirSums(t *testing.T) {
	c := redistest.Dial(t, redistest.Start(t).Addr)
	source := script.Compose(lua, script.Clock, "decimal").Compact().Source +
		"if not isNumber(ARGV[1]) or not isNumber(ARGV[2]) then return 'none' end return add(ARGV[1], ARGV[2], tonumber(ARGV[3]))"
	text := rapid.OneOf(rapid.StringMatching(`-?(0|[1-9][09]{0,20}[0-9]{0,3})(\.[019]{1,18})?`), rapid.StringMatching(`[-+ 0-9.ex]{0,5}`))
	rapid.Check(t, func(t *rapid.T) {
		a, b, sign := text.Draw(t, "a"), text.Draw(t, "b"), rapid.SampledFrom([]int64{1, -1}).Draw(t, "sign")
		want := "none"
		if IsNumber(a) && IsNumber(b) {
			want = Add(a, b, sign)
		}
		if got := c.Do("EVAL", source, "0", a, b, itoa(sign)); got != redistest.Bulk(want) {
			t.Fatalf("Lua has %q, and Go %q", got, want)
		}
	})
}

func TestAStepIsAppliedToWhatTheRowHolds(t *testing.T) {
	for _, c := range []struct {
		step      Step
		row, want string
	}{
		{Step{To: "1005", By: "5"}, "1500", "1505"},
		{Step{To: "5", By: "5"}, "", "5"},
		{Step{To: "1.20", By: "0.1"}, "1.10", "1.20"},
		{Step{To: "5", By: "5", Fixed: true}, "1500", "5"},
		{Step{To: "901", By: "701", Said: "900"}, "900", "901"},
		{Step{To: "901", By: "701", Said: "900"}, "", "901"},
		{Step{To: "1005", By: "5"}, "007", "1005"},
	} {
		if got := c.step.Apply(c.row, c.row == ""); got != c.want {
			t.Errorf("%+v on %q: got %s, want %s", c.step, c.row, got, c.want)
		}
	}
}
