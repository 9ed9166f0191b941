package config

import (
	"fmt"
	"slices"
)

// Weakenings lists the ways in which next may ask less of a change than c does.
// Whether one command is weaker than another cannot be told, so any change to a
// gate counts, except to what it costs. detected names the gates that need no config.
func (c *Config) Weakenings(next *Config, detected []string) (ways []string) {
	for _, g := range c.Gates {
		i := slices.IndexFunc(next.Gates, func(n Gate) bool { return n.Name == g.Name })
		switch {
		case g.Disabled || i < 0 && g.Run == "":
		case i < 0 || next.Gates[i].Disabled:
			ways = append(ways, "removes gate "+g.Name)
		case g.terms() != next.Gates[i].terms():
			ways = append(ways, "changes gate "+g.Name)
		}
	}
	for _, n := range next.Gates {
		known := slices.ContainsFunc(c.Gates, func(g Gate) bool { return g.Name == n.Name })
		if !known && (n.Run == "" || slices.Contains(detected, n.Name)) && n.terms() != (Gate{Name: n.Name}).terms() {
			ways = append(ways, "changes gate "+n.Name)
		}
	}
	was, now := c.inertGlobs(), next.inertGlobs()
	if slices.ContainsFunc(now, func(glob string) bool { return glob[0] != '!' && !slices.Contains(was, glob) }) ||
		slices.ContainsFunc(was, func(glob string) bool { return glob[0] == '!' && !slices.Contains(now, glob) }) {
		ways = append(ways, "widens inert")
	}
	if fmt.Sprint(c.Env, c.Caches) != fmt.Sprint(next.Env, next.Caches) {
		ways = append(ways, "changes env or caches for every gate")
	}
	return ways
}

// terms is what decides a gate's verdict.
func (g Gate) terms() string {
	g.Line, g.CPU, g.Memory, g.Timeout, g.Inert = 0, 0, 0, 0, nil
	return fmt.Sprintf("%#v", g)
}

func (c *Config) inertGlobs() []string {
	globs := slices.Clone(c.Inert)
	for _, g := range c.Gates {
		globs = append(globs, g.Inert...)
	}
	return globs
}
