package term

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	xterm "golang.org/x/term"
)

// Colour is an SGR parameter.
type Colour int

// The colours.
const (
	Dim    Colour = 2
	Red    Colour = 31
	Green  Colour = 32
	Yellow Colour = 33
)

const redrawEvery = 100 * time.Millisecond

// Screen is an output on which, if it is a terminal, a few live lines stay below
// all else. It is safe for concurrent use.
type Screen struct {
	out    io.Writer
	fd     int
	live   bool
	colour bool

	mu     sync.Mutex
	status func() []string
	drawn  int
}

// NewScreen wraps out. getenv gives TERM and NO_COLOR.
func NewScreen(out io.Writer, getenv func(string) string) *Screen {
	s := &Screen{out: out}
	if f, ok := out.(*os.File); ok && getenv("TERM") != "dumb" {
		s.fd = int(f.Fd())
		s.live = xterm.IsTerminal(s.fd)
	}
	s.colour = s.live && getenv("NO_COLOR") == ""
	return s
}

// Live reports whether the output is a terminal.
func (s *Screen) Live() bool { return s.live }

// Paint colours text, if the output takes colours.
func (s *Screen) Paint(c Colour, text string) string {
	if !s.colour {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", c, text)
}

// Do lets write print, or change what the status shows, with nothing in between.
func (s *Screen) Do(write func(io.Writer)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	write(eraser{s})
}

// Printf prints above the live lines.
func (s *Screen) Printf(format string, args ...any) {
	s.Do(func(w io.Writer) { fmt.Fprintf(w, format, args...) })
}

// Show keeps the lines that status returns on a terminal until stop is called.
func (s *Screen) Show(status func() []string) (stop func()) {
	if !s.live {
		return func() {}
	}
	s.status = status
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for {
			select {
			case <-time.After(redrawEvery):
				s.Do(s.draw)
			case <-done:
				s.Printf("")
				return
			}
		}
	})
	return func() { close(done); drawing.Wait() }
}

func (s *Screen) draw(w io.Writer) {
	width, _, _ := xterm.GetSize(s.fd)
	lines, text := s.status(), ""
	for _, line := range lines {
		// A line that wrapped could not be erased; any rune may be two cells wide.
		cells := 0
		for i, c := range line {
			if cells++; c > 0x10ff {
				cells++
			}
			if width > 0 && cells >= width {
				line = line[:i]
				break
			}
		}
		text += s.Paint(Dim, line) + "\n"
	}
	fmt.Fprint(w, text)
	s.drawn = len(lines)
}

// eraser removes the live lines before anything is written.
type eraser struct{ s *Screen }

func (e eraser) Write(p []byte) (int, error) {
	if e.s.drawn > 0 {
		fmt.Fprintf(e.s.out, "\x1b[%dA\r\x1b[J", e.s.drawn)
		e.s.drawn = 0
	}
	return e.s.out.Write(p)
}
