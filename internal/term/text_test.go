package term

import (
	"strings"
	"testing"
)

func TestFilterKeepsColoursAndDisarmsTheRest(t *testing.T) {
	for in, want := range map[string]string{
		"":                     "",
		"plain ©\ttext\r\n":    "plain ©\ttext\n",
		"\x1b[1;31mred":        "\x1b[1;31mred\n\x1b[0m",
		"\x1b[2Jcleared\n":     "^[[2Jcleared\n",
		"\x1b]52;c;text\a\n":   "^[]52;c;text^G\n",
		"\u009b2J\n":           "?2J\n",
		"cut short \x1b[3":     "cut short ^[[3\n",
		"\x1b\x1b[2Jtwice\b\n": "^[^[[2Jtwice^H\n",
	} {
		var out strings.Builder
		f := &Filter{To: &out}
		for i := range len(in) { // A sequence may be split between writes.
			if _, err := f.Write([]byte{in[i]}); err != nil {
				t.Fatal(err)
			}
		}
		if f.Close(); out.String() != want {
			t.Errorf("%q gave %q, want %q", in, out.String(), want)
		}
	}
}

func TestLineQuotesOnlyWhatItMust(t *testing.T) {
	for in, want := range map[string]string{"a b/é": "a b/é", "a\nb": `"a\nb"`, "\xff": `"\xff"`, "\x1b[2J": `"\x1b[2J"`} {
		if got := Line(in); got != want {
			t.Errorf("Line(%q) = %s, want %s", in, got, want)
		}
	}
}
