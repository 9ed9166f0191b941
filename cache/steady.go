package cache

import (
	"fmt"
	"time"
)

// Check proves that declared inputs held still while a tool read them. Start it
// once the tool has finished. It is not safe for concurrent use.
type Check struct {
	was, now *View
	began    time.Time
	groups   map[*Group]error
}

// Check compares the disk with the view, for a tool that ran since began.
func (v *View) Check(began time.Time) *Check {
	return &Check{was: v, now: v.c.View(), began: began, groups: map[*Group]error{}}
}

// Facts returns an error that names a fact that has not held since the view began.
func (c *Check) Facts(facts []Fact) error {
	for _, f := range facts {
		if c.was.State(f.Input) != f.State {
			return fmt.Errorf("%s changed while it ran", f.Input)
		}
	}
	return c.inputs(inputsOf(facts))
}

func (c *Check) inputs(inputs []Input) error {
	if in, moved := c.was.Moved(inputs, c.now); moved {
		return fmt.Errorf("%s changed while it ran", in)
	}
	return nil
}

// Group returns an error that names a moved input of a group or of one that it reaches.
func (c *Check) Group(g *Group) error {
	if g == nil {
		return nil
	}
	err, done := c.groups[g]
	if done {
		return err
	}
	err = c.own(g)
	for i := 0; err == nil && i < len(g.Deps); i++ {
		err = c.Group(g.Deps[i])
	}
	c.groups[g] = err
	return err
}

func (c *Check) own(g *Group) error {
	for _, in := range g.Watched {
		// A file that came and went leaves no trace but its directory's stamp.
		if now := c.now.sight(in); now.state != c.was.State(in) || now.stamp.WrittenAfter(c.began) {
			return fmt.Errorf("the entries of %s changed while it ran", in)
		}
	}
	return c.inputs(g.Inputs)
}
