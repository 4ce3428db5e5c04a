package query

import (
	"strings"

	"github.com/sinkworker/sinkworker/internal/events"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// Remedy is what to do about a partition, in short. docs/6-be-on-call.md has it in full.
type Remedy struct {
	Advice string
	// Commands are whole, and hold only the valid parts of an ID, so they are safe to paste into a
	// shell. None sends rows, since only the extractor knows all of them and their metadata.
	Commands []string
}

// Remedy returns what to do about the partition, which may be nothing.
func (w Whereabouts) Remedy() Remedy {
	flags := asFlags(validParts(w.ID))
	if w.Deleting {
		return Remedy{"Unless its deletion is still running, run that again. It keeps the reason that was first given.", []string{finishDeleting(w.ID)}}
	}
	switch w.State {
	case StateFinalized:
		return Remedy{}
	case StateDeleted:
		return Remedy{"It stays deleted. If the data is wanted again, use a new run ID.", []string{"sinkworker ledger ls" + flags}}
	case StateParked:
		return Remedy{"Its rows are safe. Cure what the store complains of, and the workers finish it by themselves.", []string{"sinkworker wait" + flags}}
	case StateAborted:
		return Remedy{"The extractor or an operator gave it up. If it is still wanted, run the extractor again.", nil}
	case StateUnfinished:
		if w.Reason == ReasonParked {
			return Remedy{"Its rows are safe. Cure what the store complains of, and see that the extractor sends the rest.", []string{"sinkworker wait" + flags}}
		}
		return Remedy{"If the extractor is at work, wait. If it has died, run it again: a new attempt replaces these rows.", []string{"sinkworker wait" + flags}}
	case StateMissing:
		return Remedy{"The broker never acknowledged a message of it, or the traces have expired. Look at the extractor's log, and run it again.", nil}
	default:
		return remedyForRejection(events.Reason(w.Reason), flags)
	}
}

func remedyForRejection(reason events.Reason, flags string) Remedy {
	switch reason {
	case events.MissingRows:
		return Remedy{"Send the rows that are lacking, and then replay what waited for them.", []string{"sinkworker dlq replay" + flags + " --reason missing_rows"}}
	case events.Conflict:
		return Remedy{"Use a new run ID. Or move the file that is in the way out of the store, and replay.", []string{"sinkworker dlq replay" + flags + " --reason conflict"}}
	default:
		return Remedy{"Mend the extractor, and have it send the whole partition again. A dead letter is one message, and may have only some of the rows.", []string{"sinkworker dlq ls --long" + flags}}
	}
}

func asFlags(sel partition.Selection) string {
	var flags strings.Builder
	for d, value := range sel.Selector {
		if value != "" {
			flags.WriteString(" --" + strings.ReplaceAll(partition.Dimension(d).String(), "_", "-") + " " + value)
		}
	}
	return flags.String()
}
