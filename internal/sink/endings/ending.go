// Package endings keeps what says that a partition's messages, up to some position, count for
// nothing: aborts, discards and deletions. Each is an empty file, or a line in a list of deletions,
// that is written once and never removed. They are filed by run, so that no work on one run pays for the history of the others.
package endings

import (
	"fmt"
	"math"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// Kind is how a partition's messages were ended.
type Kind string

// The kinds.
const (
	// Abort is a worker's record that it has handled an abort. No writer resumes from before it.
	Abort Kind = "abort"
	// Discard is an operator's record of giving the messages up, after which their dead letters
	// may expire. Writers go by the abort that comes with it.
	Discard Kind = "discard"
	// Deletion keeps every writer from the partition, for good.
	Deletion Kind = "deletion"
)

var allKinds = []Kind{Abort, Discard, Deletion}

// lastPosition is that of a deletion: no message comes after it.
const lastPosition = math.MaxInt64

// Ending says that a partition's messages up to a position count for nothing.
type Ending struct {
	ID       partition.ID
	Kind     Kind
	Position uint64
	// Time is when it was first written, by the store's clock.
	Time time.Time

	// file is where it was found.
	file string
	// list is set if it stands for a whole list of deletions. Its ID then has only the run.
	list *list
}

// IsList reports whether it stands for a list of deletions that has not been read.
func (e Ending) IsList() bool { return e.list != nil }

// Root holds the endings, as <kind>s/<run>/<source>.<customer>/<query>.<date>/<position>[_<time>].<kind>.
// The time, in Unix nanoseconds, is there only if the ending is older than its file.
const Root = store.PrivateDir + "/endings/v1"

var namePattern = regexp.MustCompile(`^(\d{20})(?:_(\d{1,19}))?\.([a-z]+)$`)

func (k Kind) root() string { return Root + "/" + string(k) + "s" }

// folder returns the deepest folder that holds the kind's endings of all that sel picks.
func (k Kind) folder(sel partition.Selector) string {
	run := sel[partition.Run]
	if run == "" {
		return k.root()
	}
	return path.Join(k.root(), run, strings.TrimSuffix(sel.FlatDir(), "."+run))
}

// name returns the ending's file. A new ending has no Time yet.
func (e Ending) name() string {
	stem := fmt.Sprintf("%020d", e.Position)
	if e.Time.Unix() > 0 {
		stem += fmt.Sprint("_", e.Time.UnixNano())
	}
	return e.Kind.folder(partition.Selector(e.ID.Parts())) + "/" + stem + "." + string(e.Kind)
}

// A layout is one way in which endings are filed.
type layout struct {
	root string
	// dir returns the deepest folder that holds the endings of all that a selector picks.
	dir func(partition.Selector) string
	// depth is how many levels below root a partition's folder lies, and id parses those.
	depth int
	id    func(levels []string) (partition.ID, bool)
	// ending parses a file's base name. It sets Time only if the name has one.
	ending func(base string) (Ending, bool)
}

func (k Kind) layout() layout {
	dir := k.folder
	if k == Deletion { // Its lists lie directly in the run's folder.
		dir = func(sel partition.Selector) string { return path.Join(k.root(), sel[partition.Run]) }
	}
	return layout{
		root: k.root(), dir: dir, depth: 3, ending: k.parse,
		id: func(levels []string) (partition.ID, bool) {
			return partition.ParseFlatPath(levels[1] + "/" + levels[2] + "." + levels[0])
		},
	}
}

func (k Kind) parse(base string) (Ending, bool) {
	match := namePattern.FindStringSubmatch(base)
	if match == nil || Kind(match[3]) != k {
		return Ending{}, false
	}
	position, err := strconv.ParseUint(match[1], 10, 64)
	e := Ending{Kind: k, Position: position}
	if nanoseconds, err := strconv.ParseInt(match[2], 10, 64); err == nil {
		e.Time = time.Unix(0, nanoseconds)
	}
	return e, err == nil
}
