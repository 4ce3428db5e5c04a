package rowfile

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sinkworker/sinkworker/internal/partition"
)

// RowsAt is Rows for an API's saved reply. Each of the file's objects is a batch or a page,
// of any size, whose rows are the array in the named field.
//
// It fails if the reply is not all of the rows: if a batch reports an error, or lacks the
// field and is not known for an empty one, or if the last says that there are more.
func RowsAt(file io.Reader, field string) iter.Seq2[Run, error] {
	return func(yield func(Run, error) bool) {
		r := reply{field: field, yield: yield}
		err := eachObject(file, func(s *splitter) error {
			r.splitter = s
			return r.batch()
		})
		if err == nil && r.splitter != nil {
			err = r.pages.check(field, r.at)
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(Run{}, err)
		}
	}
}

// reply reads batches a member at a time.
type reply struct {
	*splitter
	field string
	yield func(Run, error) bool

	pages pages
	// current is of the batch that is being read.
	current envelope
}

var errReplyCutShort = errors.New("the file stops inside a batch; copy or export it again")

// batch reads the object that starts at the next byte.
func (r *reply) batch() error {
	r.current = envelope{}
	var found, hasArray bool
	err := r.eachItem('}', func() error {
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
		found = true
		if string(r.peek(len("null"))) == "null" {
			r.skip([]byte("null"))
			return nil
		}
		hasArray = true
		return r.rows()
	})
	r.pages.add(r.current, hasArray)
	if err != nil || hasArray {
		return err
	}
	return r.current.checkEmpty()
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
	if err := r.expect('[', "an array of rows"); err != nil {
		return err
	}
	return r.eachItem(']', func() error {
		if err := r.expect('{', "a row, which is a JSON object,"); err != nil {
			return err
		}
		r.pages.rows++
		return r.yieldRow(r.yield)
	})
}

// otherField reads a value that is not rows.
func (r *reply) otherField(name string) error {
	start := r.at
	value, err := r.wholeValue("the field " + partition.Quote(name))
	if err != nil {
		return err
	}
	return r.current.add(partition.Field{Name: name, Value: value}, start, r.field)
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
