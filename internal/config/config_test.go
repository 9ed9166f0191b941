package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/tollgate-ci/tollgate/internal/fault"
)

const full = `target: main # a comment
inert: ["scripts/**"]
caches: ~/.cache/tool
env: {hide: SECRET_*, only: [], set: {CI: true, N: 010}}
x-slow: &slow {timeout: 10m, cpu: 4}
x-big: &big {memory: 300MiB, timeout: 1s}
gates:
  vet: false
  lint: make lint
  check:
    cpu: 0.5
    <<: [*slow, *big]
    run: |
      echo é
      sh check.sh {}
    each: [packages/*, "!packages/old"]
    needs: lint
    inputs: [../common, /etc/hosts]
    outputs: dist
    services: [5432, "db:6379"]
    caches: .cache
    inert: notes
    env: {pass: TOKEN}
  test: {exclude: slow/**, enabled: no}
  yes: {run: true}
  n: 42
  format: true
`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantUsage(t *testing.T, err error, parts ...string) {
	t.Helper()
	if class, _ := fault.ClassOf(err); class != fault.Usage {
		t.Errorf("got %v, want a usage error with %q", err, parts)
		return
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}

// encodings returns text as different editors save it.
func encodings(t *testing.T, text string) []string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	all := []string{text, crlf, "\ufeff" + crlf}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		wide, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		must(t, err)
		all = append(all, wide)
	}
	return all
}

func TestParse(t *testing.T) {
	want := &Config{
		Target: "main", Inert: []string{"scripts/**"}, Caches: []string{"~/.cache/tool"},
		Env: Env{Hide: []string{"SECRET_*"}, Only: []string{}, Set: map[string]string{"CI": "true", "N": "010"}},
		Gates: []Gate{
			{Name: "vet", Line: 8, Disabled: true},
			{Name: "lint", Line: 9, Run: "make lint"},
			{
				Name: "check", Line: 10, Run: "echo é\nsh check.sh {}\n", Each: []string{"packages/*", "!packages/old"},
				Needs: []string{"lint"}, Inputs: []string{"../common", "/etc/hosts"}, Outputs: []string{"dist"},
				Services: []string{"5432", "db:6379"}, Caches: []string{".cache"}, Inert: []string{"notes"},
				Env: Env{Pass: []string{"TOKEN"}}, Timeout: 10 * time.Minute, CPU: 0.5, Memory: 300 << 20,
			},
			{Name: "test", Line: 24, Disabled: true, Exclude: []string{"slow/**"}},
			{Name: "yes", Line: 25, Run: "true"},
			{Name: "n", Line: 26, Run: "42"},
			{Name: "format", Line: 27},
		},
	}
	for _, text := range encodings(t, full) {
		got, err := Parse([]byte(text))
		must(t, err)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestEmptyFiles(t *testing.T) {
	for _, empty := range []string{"", "\n", "# nothing\n", "---\n", "{}", "gates:\n---\n"} {
		for _, text := range encodings(t, empty) {
			if got, err := Parse([]byte(text)); err != nil || !cmp.Equal(got, &Config{}) {
				t.Errorf("%q gives %+v, %v", text, got, err)
			}
		}
	}
}

func inGate(line string) string { return "gates:\n  g:\n    " + line + "\n" }

var mistakes = []struct {
	text string
	line int
	want string
}{
	{"\ngate: {}", 2, `did you mean "gates"`},
	{inGate("timout: 1s"), 3, `did you mean "timeout"`},
	{inGate("x-y: 1"), 3, "unknown key"},
	{"env:\n  hid: A", 2, `did you mean "hide"`},
	{"- a", 1, "must be a mapping, not a list"},
	{"gates: [a]", 1, "must be a mapping"},
	{"gates:\n  g: [a, b]", 2, "must be text"},
	{inGate("run: [ -f x ]"), 3, "in quotes"},
	{inGate("needs: [[a]]"), 3, "must be text"},
	{inGate("enabled: maybe"), 3, "true or false"},
	{inGate("<<: 3"), 3, "must be a mapping"},
	{"gates:\n  a: x\n  a: y", 3, "first given on line 2"},
	{inGate(`inputs: "a["`), 3, "not a valid glob"},
	{"inert:\n  - a\n  -\n", 3, "empty glob"},
	{inGate("timeout: 30"), 3, "write 30s"},
	{inGate("timeout: soon"), 3, "not a duration"},
	{inGate("timeout: -1s"), 3, "not above zero"},
	{inGate("timeout: 0"), 3, "not above zero"},
	{inGate("cpu: -1"), 3, "not above zero"},
	{inGate("cpu: NaN"), 3, "not a number"},
	{inGate("memory: -1GiB"), 3, "not above zero"},
	{inGate("memory: 300"), 3, "300MiB"},
	{inGate("memory: 1,5GiB"), 3, "not a size"},
	{inGate("run:"), 3, "empty command"},
	{inGate(`run: "a\0"`), 3, "NUL"},
	{"gates:\n  g: ' '", 2, "empty command"},
	{inGate("each: a/*"), 2, "each but no run"},
	{inGate("each: []"), 3, "selects nothing"},
	{inGate("exclude: ./"), 3, "covers every unit"},
	{"gates:\n  a b: x", 2, "not a gate name"},
	{"gates:\n  -a: x", 2, "not a gate name"},
	{inGate("needs: a, b"), 3, "[a, b]"},
	{inGate("each: /tmp/*"), 3, "absolute"},
	{inGate("outputs: ~/x"), 3, "absolute"},
	{inGate(`outputs: C:\x`), 3, "absolute"},
	{inGate(`outputs: "{a,/b}"`), 3, "absolute"},
	{inGate("outputs: a/../../x"), 3, "leave the checkout"},
	{inGate(`each: "{..,a}/*"`), 3, "leave the checkout"},
	{inGate("outputs: ."), 3, "would hide"},
	{`caches: "**"`, 1, "would hide"},
	{inGate("services: db:99999"), 3, "valid port"},
	{inGate("services: redis://db:1"), 3, "HOST:PORT"},
	{inGate("services: tmp/db.sock"), 3, "absolute path"},
	{"env: {pass: A=1}", 1, "not a variable name"},
	{"env: {set: {A*: 1}}", 1, "pattern"},
	{"target: --all", 1, "not a branch"},
	{"target: a\n---\ntarget: b", 2, "second YAML document"},
	{"gates:\n  z: {needs: a}\n  a: {needs: [vet, b]}\n  b: {needs: a}", 3, "cycle: a -> b -> a"},
	{inGate("needs: g"), 2, "g -> g"},
	{inGate("run: ! grep -r TODO ."), 3, "in quotes"},
	{inGate("run: &a  ! grep x"), 3, "in quotes"},
	{"gates: {é: x, g: ! false}", 1, "in quotes"},
	{"inert:\n  - !docs", 2, "in quotes"},
	{"x-a: &a [*a]", 1, "its own anchor"},
	{inGate("each: *.go") + "target: a\n", 3, "quote"},
	{inGate("each: *go") + "target: a\n", 3, "unknown anchor"},
	{inGate("run: echo a: b"), 3, "quote"},
	{"```yaml\ntarget: a\n```", 1, "Markdown fence"},
	{"target:\u00a0a\ninert: b", 2, "no-break spaces"},
	{"gates:\n  g:\n", 2, "empty command"},
	{"gates:\n\tg: x\n", 2, "spaces"},
	{"gates:\n  a: x\n  b:\n    run: y\n   cpu: 1\n  c: z\n", 5, "indentation"},
	{"target: a\ninert: 'open\n\n", 2, "quotes"},
}

func TestMistakes(t *testing.T) {
	for _, m := range mistakes {
		for _, text := range encodings(t, m.text) {
			_, err := Parse([]byte(text))
			wantUsage(t, err, fmt.Sprintf("tollgate.yaml:%d: ", m.line), m.want, "; ")
		}
	}
	_, err := Parse([]byte("target: a\ninert: caf\xe9s\n"))
	wantUsage(t, err, "tollgate.yaml:2: ", "save the file as UTF-8")
}

func TestAliasBombs(t *testing.T) {
	for _, level := range []string{"x-%d: &a%[1]d [*a%d, *a%[2]d]\n", "x-%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n"} {
		text := "x-0: &a0 {run: x}\n"
		for i := range 80 {
			text += fmt.Sprintf(level, i+1, i)
		}
		_, err := Parse([]byte(text + "gates: {g: *a80}"))
		wantUsage(t, err, "aliases expand")
	}
}

func TestLoad(t *testing.T) {
	root := t.TempDir()
	file, misnamed := filepath.Join(root, FileName), filepath.Join(root, "tollgate.yml")
	loads := func(target string) {
		t.Helper()
		if c, err := Load(root); err != nil || c.Target != target {
			t.Errorf("got %+v, %v; want target %q", c, err, target)
		}
	}
	refuses := func(text string) {
		t.Helper()
		_, err := Load(root)
		wantUsage(t, err, text)
	}
	loads("")
	must(t, os.WriteFile(misnamed, nil, 0o644))
	refuses("rename it to tollgate.yaml")
	must(t, os.WriteFile(file, []byte("target: trunk"), 0o644))
	loads("trunk")
	must(t, os.Truncate(file, maxFileSize+1))
	refuses("larger than 1 MiB")
	must(t, os.Remove(file))
	must(t, os.Symlink("gone", file))
	refuses("make the file readable")
	must(t, os.Mkdir(filepath.Join(root, "gone"), 0o755))
	refuses("not a regular file")
}

func TestManualCoversEveryKey(t *testing.T) {
	data, err := os.ReadFile("../../docs/configuration.md")
	must(t, err)
	documented(t, string(data), configKeys)
	documented(t, string(data), gateKeys)
	documented(t, string(data), envKeys)
	documented(t, string(data), hostKeys)
	for _, block := range strings.Split(string(data), "```yaml\n")[1:] {
		example, _, _ := strings.Cut(block, "```")
		_, err := Parse([]byte(example))
		must(t, err)
	}
}

func documented[T any](t *testing.T, manual string, table keys[T]) {
	for key := range table {
		if !strings.Contains(manual, "| `"+key+"` |") {
			t.Errorf("the manual has no row for %s", key)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(full))
	for _, m := range mistakes {
		f.Add([]byte(m.text))
	}
	form := regexp.MustCompile(`(?s)^tollgate\.yaml:[1-9]\d*: .+; .+`)
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse(data)
		if err != nil {
			if class, _ := fault.ClassOf(err); class != fault.Usage || !form.MatchString(err.Error()) {
				t.Fatalf("malformed error: %v", err)
			}
			return
		}
		for _, g := range c.Gates {
			if checkGateName(g.Name) != nil || g.Timeout < 0 || g.CPU < 0 || g.Each != nil && g.Run == "" {
				t.Fatalf("accepted %+v", g)
			}
		}
	})
}
