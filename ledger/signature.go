package ledger

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const rootMask = "<root>"

// Signature names a failure by its output, so that it can be recognised in
// another worktree or a later run. root is the checkout in which it happened.
//
// It is a digest of the set of lines, with what differs between runs masked.
// It is a heuristic for grouping failures, and never evidence.
func Signature(output []byte, root string) string {
	n := normaliser()
	text := n.escapes.ReplaceAllLiteralString(string(output), "")
	text = maskDirectory(text, root, rootMask)
	text = maskDirectory(text, os.TempDir(), "/tmp")
	lines := map[string]bool{}
	for line := range strings.Lines(text) {
		// What a carriage return overwrites is progress, which depends on timing.
		line = strings.TrimRight(line, "\r\n")
		line = strings.TrimSpace(line[strings.LastIndexByte(line, '\r')+1:])
		if line != "" && !n.noise.MatchString(line) {
			lines[n.mask(line)] = true
		}
	}
	sum := sha256.Sum256([]byte(strings.Join(slices.Sorted(maps.Keys(lines)), "\n")))
	return hex.EncodeToString(sum[:8])
}

// maskDirectory replaces dir wherever it is not just the start of a longer name.
func maskDirectory(text, dir, mask string) string {
	if dir = strings.TrimRight(dir, `/\`); len(dir) < 2 || dir == mask {
		return text
	}
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, dir)
		out.WriteString(before)
		if !found {
			return out.String()
		}
		if after != "" && strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-", rune(after[0])) {
			out.WriteString(dir)
		} else {
			out.WriteString(mask)
		}
		text = after
	}
}

type rule struct {
	pattern *regexp.Regexp
	with    string
}

type rules struct {
	escapes, noise, assertion, tempPath, chosenName *regexp.Regexp
	// A line that asserts may be about a duration, a time or a port. There,
	// only values that were plainly measured or assigned are masked.
	always, unlessAsserted []rule
}

// normaliser is compiled on first use, since most processes see no failure.
var normaliser = sync.OnceValue(func() *rules {
	const (
		unit     = `(?:ns|[µμu]s|ms|s|m|h|secs?|seconds?|milliseconds?|mins?|minutes?)\b`
		duration = `(?:\d+[hm] ?)*\d+(?:\.\d+)? ?` + unit
		date     = `(?:\d{4}[-/]\d\d[-/]\d\d[T ]|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:\w{3} \d\d?|\d\d? \w{3} \d{4}) )?`
		clock    = `\d\d:\d\d:\d\d`
		zone     = `(?:Z| ?[-+]\d\d:?\d\d)?`
		address  = `(localhost|\b\d{1,3}(?:\.\d{1,3}){3}|\[[0-9a-f]*:[0-9a-f:]*\]):`
		pathByte = `[^\s"'():,;=<>\[\]]`
	)
	re := regexp.MustCompile
	return &rules{
		escapes: re(`\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)`),
		// Progress, passes, seeds, and the scheduler's state in a dump.
		noise: re(`^(?:=== (?:RUN|PAUSE|CONT|NAME) |--- (?:PASS|SKIP): |ok\s+\S+\s+(?:\(cached\)|[\d.]+s)|PASS$|[✓✔√] |-test\.shuffle \d` +
			`|go: downloading |goroutine \d+ .*\]:$|runtime\.\S+\(.*\)$|\S*/src/runtime/\S+:\d+)`),
		assertion:  re(`(?i)\b(?:got|want(?:ed)?|expected|actual|received|assert\w*|left|right)\b| [!=]= |^[-+] `),
		tempPath:   re(`(?:[A-Z]:|` + rootMask + `)?` + pathByte + `*[/\\](?:tmp|Temp|var/folders)[/\\]` + pathByte + `+`),
		chosenName: re(`[/\\][a-z_-]+\.[a-z]{1,4}$`),
		always: []rule{
			{re(`^([\w./*()\[\]-]+)\([{}, .?_]*0x[0-9a-fx{}, .?_]*\)$`), "$1(<args>)"},
			{re(`\b0x[0-9a-f]{9,16}\b|(?: \+|\b(?:pc|sp|fp)=)0x[0-9a-f]+`), "<address>"},
			{re(`(?i)\b(goroutine|thread|tid|p?pid|process)([ =:#"]+)\d+`), "$1$2<id>"},
			{re(`^==\d+==|\(node:\d+\)|(?:' )\(\d+\) panicked|: line \d+: \d+ (?:Killed|Terminated)|^\w[\w.-]*\[\d{3,}\]: `), "<id>"},
			{re(`\bgo-build\d+`), "go-build"},
			{re(`(?i)(?:` + address + `|\b(port)[ =:]+)[3-6]\d{4}\b`), "$1$2:<port>"},
			{re(date + clock + `[.,]\d+` + zone + `(?: \w+ m=\+[\d.]+)?`), "<time>"},
			{re(`^((?:\S+:\d+: )?(?:\[|time="?)?)` + date + clock + zone), "$1<time>"},
			{re(`\b(?:\d+[hm])*\d+\.\d{3,} ?` + unit), "<duration>"},
			{re(`(?i)(\b(?:took|after|in|elapsed):? )` + duration + `|\s\(` + duration + `\)$`), "$1<duration>"},
		},
		unlessAsserted: []rule{
			{re(date + clock + zone), "<time>"},
			// Not inside a name: TestWait/5s is not TestWait/10s.
			{re(`(^|[\s(\[=:"])(?:` + duration + `|<duration>)`), "$1<duration>"},
			{re(`\b(duration_ms:?) [\d.]+`), "$1 <duration>"},
			{re(address + `\d+`), "$1:<port>"},
		},
	}
})

func (n *rules) mask(line string) string {
	if strings.ContainsAny(line, `/\`) {
		line = n.tempPath.ReplaceAllStringFunc(line, func(path string) string {
			if strings.HasPrefix(path, rootMask) {
				return path
			}
			// The file's own name is kept, unless it looks generated.
			if name := n.chosenName.FindString(path); name != "" && !strings.HasPrefix(name[1:], "tmp") {
				return "<tmp>" + name
			}
			return "<tmp>"
		})
	}
	if !strings.ContainsAny(line, "0123456789") {
		return line
	}
	line = apply(n.always, line)
	if !n.assertion.MatchString(line) {
		// Columns are padded to fit the figures that are masked.
		line = strings.Join(strings.Fields(apply(n.unlessAsserted, line)), " ")
	}
	return line
}

func apply(rules []rule, line string) string {
	for _, r := range rules {
		line = r.pattern.ReplaceAllString(line, r.with)
	}
	return line
}
