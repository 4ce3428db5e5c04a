package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/loadtest/wire"
)

// TagHeader carries a name that an extractor gives to one message, by which the
// message is known again in its dead letter.
const TagHeader = "Load-Tag"

// Excuse says why one message may be rejected.
type Excuse struct {
	Reasons []wire.Reason
	// Required means that the message must be rejected.
	Required bool
}

func (c *Checker) checkRejections(sent Sent, result *Result) {
	for _, event := range c.rejected {
		if event.Data.Message == "abort" && event.Data.Reason == wire.Aborted {
			// The abort was obeyed and not rejected, so it has no dead letter.
			if !slices.Contains(sent.Aborted, wire.Attempt{ID: event.Data.ID, Number: event.Data.Attempt}) {
				result.note(EventsWrong, 1, event.Subject+" tells of an abort that was never sent")
			}
		} else if _, stored := c.deadLetters[event.Data.Sequence]; !stored {
			result.note(DeadLettersMissing, 1, fmt.Sprintf("%s rejects sequence %d as %s: %s",
				event.Subject, event.Data.Sequence, event.Data.Reason, event.Data.Detail))
		}
	}

	rejected := map[string]bool{}
	for _, letter := range c.deadLetters {
		tag := letter.Header.Get(TagHeader)
		rejected[tag] = true
		where := fmt.Sprintf("sequence %d, %s %v, as %s: %s", letter.Sequence, letter.Subject, letter.Header, letter.Reason, letter.Detail)
		if !slices.Contains(sent.Excuses[tag].Reasons, letter.Reason) {
			result.note(GoodMessagesRejected, 1, where)
		}
		if !slices.ContainsFunc(c.rejected, func(event wire.Event) bool { return announces(event, letter) }) {
			result.note(EventsMissing, 1, "the rejection of "+where)
		}
	}
	for tag, excuse := range sent.Excuses {
		if excuse.Required && !rejected[tag] {
			result.note(DeadLettersMissing, 1, fmt.Sprintf("message %s was not rejected as %v", tag, excuse.Reasons))
		}
	}
}

// announces reports whether event is the one that letter is owed. An end has
// its own; rows of one partition, attempt and reason may share one.
func announces(event wire.Event, letter wire.DeadLetter) bool {
	if event.Data.Sequence == letter.Sequence {
		return true
	}
	attempt := letter.Header.Get("Raw-Attempt")
	if attempt == "" {
		attempt = "0"
	}
	return strings.HasSuffix(letter.Subject, "raw."+event.Data.Tokens()+".rows") &&
		event.Data.Reason == letter.Reason && fmt.Sprint(event.Data.Attempt) == attempt
}
