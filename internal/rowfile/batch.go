package rowfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// RowsAt is Rows for an API's saved reply. Each of the file's objects is a batch, of any
// size, whose rows are the array in the named field. A batch without that field has no
// rows, and one with the field "error" fails, as an empty file does.
//
// So that a mistyped name does not pass for an empty reply, it also fails if no batch has
// the field and another field holds what could be rows.
func RowsAt(file io.Reader, field string) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		r := reply{field: field, yield: yield}
		err := eachObject(file, func(s *splitter) error {
			r.splitter = s
			return r.batch()
		})
		if err == nil && !r.hasField {
			err = r.rowsElsewhere
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(Row{}, err)
		}
	}
}

// reply reads batches a member at a time.
type reply struct {
	*splitter
	field string
	yield func(Row, error) bool

	// hasField tells whether any batch had the field.
	hasField bool
	// rowsElsewhere is the error for a file in which none has.
	rowsElsewhere error
}

var errReplyCutShort = errors.New("the file stops inside a batch; copy or export it again")

// batch reads the object that starts at the next byte.
func (r *reply) batch() error {
	var found bool
	return r.eachItem('}', func() error {
		start := r.at
		name, err := r.name()
		switch {
		case err != nil:
			return err
		case name != r.field:
			return r.otherField(name)
		case found:
			return &Error{start, fmt.Errorf("the batch has the field %s twice; keep one", partition.Quote(name))}
		}
		found, r.hasField = true, true
		return r.rows()
	})
}

// name reads a member up to its value.
func (r *reply) name() (string, error) {
	if err := r.expect('"', "a field name in double quotes"); err != nil {
		return "", err
	}
	quoted, err := r.wholeValue("a field's name")
	if err != nil {
		return "", err
	}
	name, _ := jsontext.AppendUnquote(nil, quoted) // Half a surrogate pair becomes U+FFFD.
	if err := r.expect(':', "a colon"); err != nil {
		return "", err
	}
	r.skip(r.peek(1))
	_, err = r.nextByte()
	return string(name), err
}

// rows reads the value of the field that holds them.
func (r *reply) rows() error {
	if string(r.peek(len("null"))) == "null" {
		r.skip([]byte("null"))
		return nil
	}
	if err := r.expect('[', "an array of rows"); err != nil {
		return err
	}
	return r.eachItem(']', func() error {
		if err := r.expect('{', "a row, which is a JSON object,"); err != nil {
			return err
		}
		return r.yieldRow(r.yield)
	})
}

// holdsObjects matches an array or object that has an array of objects in it.
var holdsObjects = regexp.MustCompile(`(?s)^([{\[].*)?\[\s*\{`)

// otherField reads a value that is not rows.
func (r *reply) otherField(name string) error {
	start := r.at
	value, err := r.wholeValue("the field " + partition.Quote(name))
	switch {
	case err != nil:
		return err
	case name == "error" && string(value) != "null":
		return &Error{start, fmt.Errorf("the reply is an error, so fetch it again: %s", errorMessage(value))}
	case !r.hasField && r.rowsElsewhere == nil && holdsObjects.Match(value):
		r.rowsElsewhere = &Error{start, fmt.Errorf("no batch has the field %s, but %s holds an array of objects; --rows-at must name a field of the batch itself",
			partition.Quote(r.field), partition.Quote(name))}
	}
	return nil
}

// errorMessage returns an error's field "message", as Google's APIs have it, or else all of it.
func errorMessage(value []byte) string {
	fields, _ := partition.ParseFields(value) // What is no object has none.
	var message []byte
	for _, field := range fields {
		if field.Name == "message" {
			message, _ = jsontext.AppendUnquote(nil, field.Value)
		}
	}
	return partition.Quote(cmp.Or(string(message), string(value)))
}

// eachItem reads the object or array that starts at the next byte, and calls read at the
// start of each member or element.
func (r *reply) eachItem(closing byte, read func() error) error {
	r.skip(r.peek(1))
	for first := true; ; first = false {
		c, err := r.nextByte()
		if err != nil {
			return err
		}
		if c == closing {
			r.skip(r.peek(1))
			return nil
		}
		if !first {
			if err := r.expect(',', "a comma or "+string(closing)); err != nil {
				return err
			}
			r.skip(r.peek(1))
		}
		if err := read(); err != nil {
			return err
		}
	}
}

// nextByte is skipSpace inside a batch, where the file may not end.
func (r *reply) nextByte() (byte, error) {
	c, err := r.skipSpace()
	if errors.Is(err, io.EOF) {
		err = errReplyCutShort
	}
	if err != nil {
		return 0, &Error{r.at, err}
	}
	return c, nil
}

// expect moves to the next byte that is not white space, which must be want.
func (r *reply) expect(want byte, description string) error {
	c, err := r.nextByte()
	if err == nil && c != want {
		return &Error{r.at, fmt.Errorf("found %s where %s should be", partition.Quote(r.excerpt()), description)}
	}
	return err
}

// wholeValue reads a value that is held in memory at once.
func (r *reply) wholeValue(description string) ([]byte, error) {
	value, err := r.value()
	switch {
	case err == nil:
		return value, nil
	case errors.Is(err, errCutShort):
		err = errReplyCutShort
	case errors.Is(err, errTooLong):
		err = fmt.Errorf("%s is %w; if it holds the rows, name it with --rows-at", description, err)
	}
	return nil, &Error{r.at, err}
}

// IsBatch reports whether a row looks like a batch of Google Ads' searchStream, with
// rows, without any, or with an error.
func IsBatch(row []byte) bool {
	fields, _ := partition.ParseFields(row) // A row with a name twice is no batch.
	for _, field := range fields {
		switch {
		case field.Name == "results" && field.Value[0] == '[',
			field.Name == "fieldMask",
			field.Name == "error" && field.Value[0] == '{' && len(fields) == 1:
			return true
		}
	}
	return false
}
