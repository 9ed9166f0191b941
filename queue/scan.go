package queue

import (
	"encoding/json"
	"iter"
	"strings"
	"unicode/utf8"
)

// token is a JSON value or a member's name.
type token struct {
	raw string
	// inside counts the tokens that an array or object holds, at any depth.
	inside  int
	escaped bool
}

// value is a token, followed by those inside it.
type value []token

var null = value{{raw: "null"}}

func (v value) raw() string    { return v[0].raw }
func (v value) isNull() bool   { return v[0].raw[0] == 'n' }
func (v value) isString() bool { return v[0].raw[0] == '"' }
func (v value) isArray() bool  { return v[0].raw[0] == '[' }
func (v value) isObject() bool { return v[0].raw[0] == '{' }

// text returns a string's content, and "" for any other value.
func (v value) text() string {
	switch raw := v.raw(); {
	case !v.isString():
		return ""
	case v[0].escaped:
		var text string
		_ = json.Unmarshal([]byte(raw), &text) // The scanner has checked it.
		return text
	default:
		return raw[1 : len(raw)-1]
	}
}

// at returns the value that starts at the token i.
func (v value) at(i int) value { return v[i : i+1+v[i].inside] }

func (v value) items() iter.Seq[value] {
	return func(yield func(value) bool) {
		for i := 1; i < len(v); i += 1 + v[i].inside {
			if !yield(v.at(i)) {
				return
			}
		}
	}
}

// scanner checks and splits a line of JSON in one pass, where a library takes
// several and misses the fold's speed. It does not recurse, so no depth harms it.
type scanner struct {
	tokens value
	open   []opening
	// depth is the deepest nesting in the last line.
	depth int
}

type opening struct {
	token, offset int
	closer        byte
}

// scan returns a line's value, good until the next call, or nil if it is not JSON.
func (s *scanner) scan(line string) value {
	s.tokens, s.open, s.depth = s.tokens[:0], s.open[:0], 0
	if !utf8.ValidString(line) {
		return nil
	}
	for i := 0; i >= 0; {
		if i = skipSpace(line, i); peek(line, i) == '{' || peek(line, i) == '[' {
			closer := line[i] + '}' - '{' // ']' is as far from '['.
			s.open, s.tokens = append(s.open, opening{len(s.tokens), i, closer}), append(s.tokens, token{})
			s.depth = max(s.depth, len(s.open))
			if i = skipSpace(line, i+1); peek(line, i) != closer {
				i = s.name(line, i)
				continue
			}
		} else if i = s.scalar(line, i); i < 0 {
			break
		}
		if i = s.close(line, i); len(s.open) == 0 && i == len(line) {
			return s.tokens
		} else if len(s.open) == 0 || peek(line, i) != ',' {
			break
		}
		i = s.name(line, skipSpace(line, i+1))
	}
	return nil
}

// close passes the space and the closing brackets after a value.
func (s *scanner) close(line string, i int) int {
	for i = skipSpace(line, i); len(s.open) > 0; i = skipSpace(line, i+1) {
		o := s.open[len(s.open)-1]
		if peek(line, i) != o.closer {
			break
		}
		s.tokens[o.token] = token{raw: line[o.offset : i+1], inside: len(s.tokens) - o.token - 1}
		s.open = s.open[:len(s.open)-1]
	}
	return i
}

// name passes a name and its colon, if the next value is an object's. Like the
// functions below, it returns the offset after what it passed, or -1.
func (s *scanner) name(line string, i int) int {
	if s.open[len(s.open)-1].closer == ']' {
		return i
	}
	if peek(line, i) != '"' {
		return -1
	}
	if i = skipSpace(line, s.scalar(line, i)); peek(line, i) != ':' {
		return -1
	}
	return i + 1
}

func (s *scanner) scalar(line string, start int) int {
	end, escaped := -1, false
	switch c := peek(line, start); {
	case c == '"':
		end, escaped = skipString(line, start+1)
	case c == '-' || c-'0' < 10:
		end = skipNumber(line, start)
	default:
		for _, word := range [...]string{"true", "false", "null"} {
			if strings.HasPrefix(line[start:], word) {
				end = start + len(word)
			}
		}
	}
	if end >= 0 {
		s.tokens = append(s.tokens, token{raw: line[start:end], escaped: escaped})
	}
	return end
}

// peek returns zero, which JSON allows nowhere, for an offset outside the line.
func peek(line string, i int) byte {
	if uint(i) < uint(len(line)) {
		return line[i]
	}
	return 0
}

func skipSpace(line string, i int) int {
	for uint(i) < uint(len(line)) && classes[line[i]]&classSpace != 0 {
		i++
	}
	return i
}

func skipString(line string, i int) (end int, escaped bool) {
	for ; ; escaped = true {
		for uint(i) < uint(len(line)) && classes[line[i]]&classPlain != 0 {
			i++
		}
		switch c := peek(line, i); {
		case c == '"':
			return i + 1, escaped
		case c == '\\' && strings.IndexByte(`"\/bfnrt`, peek(line, i+1)) >= 0:
			i += 2
		case c == '\\' && peek(line, i+1) == 'u' && i+6 <= len(line) && allOf(classHex, line[i+2:i+6]):
			i += 6
		default:
			return -1, false
		}
	}
}

func skipNumber(line string, i int) int {
	if line[i] == '-' {
		i++
	}
	if peek(line, i) == '0' {
		i++
	} else {
		i = skipDigits(line, i)
	}
	if peek(line, i) == '.' {
		i = skipDigits(line, i+1)
	}
	if c := peek(line, i); c == 'e' || c == 'E' {
		if i++; peek(line, i) == '+' || peek(line, i) == '-' {
			i++
		}
		i = skipDigits(line, i)
	}
	return i
}

func skipDigits(line string, i int) int {
	if peek(line, i)-'0' >= 10 {
		return -1
	}
	for peek(line, i)-'0' < 10 {
		i++
	}
	return i
}

// class is a set of bytes.
type class uint8

const (
	classSpace class = 1 << iota
	classPlain       // stands for itself in a string
	classHex
	classLowerHex
)

var classes = func() (table [256]class) {
	for c := ' '; c < 256; c++ {
		if c != '"' && c != '\\' {
			table[c] = classPlain
		}
	}
	for set, members := range map[class]string{classSpace: " \t\r\n", classHex: "0123456789abcdefABCDEF", classLowerHex: "0123456789abcdef"} {
		for _, c := range members {
			table[c] |= set
		}
	}
	return table
}()

// allOf does not branch on a byte, since a digest's are unpredictable.
func allOf(set class, text string) bool {
	for i := range len(text) {
		set &= classes[text[i]]
	}
	return set != 0
}
