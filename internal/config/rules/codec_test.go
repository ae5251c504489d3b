package rules

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const javaProduct = "\xac\xed\x00\x05t\x00\x09product:7"

// The bytes follow the Java Object Serialization Specification and DataOutput.writeUTF.
func TestJavaKeysAreTheirSerializedText(t *testing.T) {
	for text, key := range map[string]string{
		"product:7":              javaProduct,
		"":                       "\xac\xed\x00\x05t\x00\x00",
		"é商":                     "\xac\xed\x00\x05t\x00\x05\xc3\xa9\xe5\x95\x86",
		"a\x00\U0001f600":        "\xac\xed\x00\x05t\x00\x09a\xc0\x80\xed\xa0\xbd\xed\xb8\x80",
		strings.Repeat("k", 300): "\xac\xed\x00\x05t\x01\x2c" + strings.Repeat("k", 300),
	} {
		if got := Java.Key(text); got != key {
			t.Errorf("the key of %q is %q", text, got)
		}
		if got := Java.TextOf(key); got != text {
			t.Errorf("the text of %q is %q", key, got)
		}
		if Plain.Key(text) != text || Plain.TextOf(key) != key {
			t.Errorf("plain changes %q", key)
		}
	}
}

func TestOtherKeysAreTheirOwnTextUnderJava(t *testing.T) {
	for _, key := range []string{"product:7", javaProduct + "x", javaProduct[:10], javaProduct[:6], "\xac\xed\x00\x05sr\x00\x0ejava.lang.Long"} {
		if got := Java.TextOf(key); got != key {
			t.Errorf("the text of %q is %q", key, got)
		}
	}
}

func TestAnyTextComesBackFromItsJavaKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		if text := rapid.String().Draw(t, "text"); Java.TextOf(Java.Key(text)) != text {
			t.Fatalf("got %q", Java.TextOf(Java.Key(text)))
		}
	})
}

func TestRulesAndCapturesSeeTheTextOfAJavaKey(t *testing.T) {
	set, _ := NewSet(Policy{Codec: Java}, []Policy{{Match: "product:<id>", Cache: true}})
	overridden, _ := set.WithOverrides([]Override{{Match: "product:7", NoCache: true}})
	for _, key := range []string{javaProduct, "product:7"} {
		if !set.For([]byte(key)).Cache || overridden.For([]byte(key)).Cache {
			t.Errorf("%q misses its rule or its override", key)
		}
	}
	pattern, _ := NewPattern("product:<id>", Java)
	if got := pattern.Bind(javaProduct, []Arg{{Kind: ArgCapture, Name: "id"}, {Kind: ArgKey}}); !slices.Equal(got, []string{"7", "product:7"}) {
		t.Errorf("bound %q", got)
	}
	if key, ok := pattern.Key([]string{"7"}); key != javaProduct || !ok {
		t.Errorf("built %q", key)
	}
}

func TestARulesOwnCodecLeavesTheOtherRulesAsTheyWere(t *testing.T) {
	set, _ := NewSet(Policy{}, []Policy{{Match: "product:*"}, {Match: "*t:8"}, {Match: "product:<id>", Codec: Java, CodecGiven: true}})
	for key, want := range map[string]int{"product:7": 0, javaProduct: 2, Java.Key("product:8"): 1, Java.Key("other"): 3} {
		if got := set.Number([]byte(key)); got != want {
			t.Errorf("%q got rule %d, want %d", key, got, want)
		}
	}
}

func TestMatchingAJavaKeyDoesNotAllocate(t *testing.T) {
	set, _ := NewSet(Policy{Codec: Java}, []Policy{{Match: "product:*"}})
	key := []byte(javaProduct)
	if n := testing.AllocsPerRun(100, func() { set.For(key) }); n > 0 {
		t.Fatalf("%v allocations", n)
	}
}
