package queue

import (
	"context"
	"encoding/json"
)

// Party lands changes. While it waits it serves the queue: it takes custody if
// nobody has it, grants windows, and recovers from others' silence. It makes one
// call at a time.
type Party struct {
	Client *Client
	Target Target
	// Settings returns those in force, given the ones agreed in the log. Nil means DefaultSettings.
	Settings func(agreed map[string]string) Settings
	// Process identifies this process to others, and Dead reports whether another
	// is provably gone. Either may be nil, but processes that share a party's name
	// need a Process to be told apart.
	Process json.RawMessage
	Dead    func(process json.RawMessage) bool
	// Waiting, if set, is told the party's place whenever that changes.
	Waiting func(place string)

	conduct conduct
	job     *job
}

// Announce declares a change's names ahead of its signal, so that a custodian
// knows to let it into the next batch.
func (p *Party) Announce(ctx context.Context, e Entry) error {
	_, err := p.Client.Do(ctx, func(*State) *Record { return p.declaration(e) })
	return err
}

func (p *Party) declaration(e Entry) *Record {
	return &Record{Type: Declare, Units: []string{e.Unit}, Initiatives: append([]string{}, e.Initiatives...), Advice: Advice{Process: p.Process}}
}

// Land queues a change and sees it through. On an error it withdraws the change,
// and the result's Fate is Withdrawn if that is certain.
func (p *Party) Land(ctx context.Context, e Entry) (Result, error) {
	e.Process = p.Process
	return p.pursue(ctx, &errand{Entry: e, until: settled})
}

// Submit queues a change and returns. Unless it is Detached, the party must come
// back for its window.
func (p *Party) Submit(ctx context.Context, e Entry) (Result, error) {
	return p.pursue(ctx, &errand{Entry: e, until: queued})
}

// Await waits until a submitted change has its window, which is then the caller's
// to use, or has left the queue. An error leaves it queued.
func (p *Party) Await(ctx context.Context, e Entry) (Result, error) {
	return p.pursue(ctx, &errand{Entry: e, until: granted})
}

// Serve holds custody and lands detached changes until ctx ends.
func (p *Party) Serve(ctx context.Context) error {
	_, err := p.pursue(ctx, &errand{until: never})
	return err
}
