package intake

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sinkworker/sinkworker/internal/intake/rowfile"
	"github.com/sinkworker/sinkworker/internal/partition"
)

// maxLine is far more than any path, or any line that `ls --long --json` prints.
const maxLine = 1 << 20

const byteOrderMark = "\uFEFF"

// ReadKeys returns what Keys yields, up to as many as a plan may have.
func ReadKeys(file io.Reader, sel partition.Selection) (ids []partition.ID, err error) {
	for id, err := range Keys(file, sel) {
		if err != nil {
			return nil, err
		}
		if ids = append(ids, id); len(ids) > partition.MaxPlanned {
			return nil, fmt.Errorf("a wait takes at most %s partitions", humanize.Comma(partition.MaxPlanned))
		}
	}
	return ids, nil
}

// Keys yields the partitions that a file names: by paths, in JSON, or as a table with a header. The
// selection supplies the parts that it leaves out, so that one list of keys serves for every run.
func Keys(file io.Reader, sel partition.Selection) iter.Seq2[partition.ID, error] {
	return func(yield func(partition.ID, error) bool) {
		errStopped, found := errors.New("stopped"), false
		err := eachEntry(file, func(given partition.Parts) error {
			id, err := completeKey(given, sel)
			if found = true; err == nil && !yield(id, nil) {
				return errStopped
			}
			return err
		})
		if err == nil && !found {
			err = errors.New("it names no partition")
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(partition.ID{}, err)
		}
	}
}

// eachEntry tells the form of a list by its first lines.
func eachEntry(file io.Reader, use func(partition.Parts) error) error {
	decoded, err := rowfile.NewTextReader(file)
	if err != nil {
		return err
	}
	defer decoded.Close()
	text := bufio.NewReaderSize(decoded, maxLine)
	head, err := text.Peek(maxLine)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if bytes.HasPrefix(head, []byte(byteOrderMark)) {
		head = head[len(byteOrderMark):]
		_, _ = text.Discard(len(byteOrderMark)) // It has been seen.
	}
	var lines io.Reader = text
	if !bytes.Contains(head, []byte("\n")) {
		lines = macLines{text}
	}
	first := string(bytes.TrimSpace(head))
	first = first[:strings.IndexAny(first+"\n", "\r\n")]
	if strings.HasPrefix(first, "[") || strings.HasPrefix(first, "{") && !jsontext.Value(first).IsValid(jsontext.AllowDuplicateNames(true)) {
		return eachValue(lines, use)
	}
	for line := range strings.FieldsFuncSeq(string(head), func(r rune) bool { return r == '\r' || r == '\n' }) {
		line = strings.TrimSpace(line)
		if separator, isTable := separatorOf(line); isTable {
			return eachRecord(lines, separator, use)
		} else if !isTitle(strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(separators, r) })) {
			break
		}
	}
	return eachLine(lines, use)
}

// macLines reads a text whose lines end with CR alone, as spreadsheets on a Mac can save it.
type macLines struct{ io.Reader }

func (r macLines) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	for i, c := range p[:n] {
		if c == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}

// eachLine reads a path or a JSON object from each line that is not blank.
func eachLine(text io.Reader, use func(partition.Parts) error) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, maxLine)
	number := 1
	for ; lines.Scan(); number++ {
		line := strings.TrimSpace(strings.TrimPrefix(lines.Text(), byteOrderMark))
		if line == "" {
			continue
		}
		parts, err := partsOfText(line)
		if err == nil {
			err = use(parts)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than 1 MiB", number)
	}
	return lines.Err()
}

// eachValue reads JSON that is not one value to a line: arrays, or objects over several lines.
func eachValue(text io.Reader, use func(partition.Parts) error) error {
	values := jsontext.NewDecoder(text, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for number := 1; ; {
		if kind := values.PeekKind(); kind == '[' && values.StackDepth() == 0 || kind == ']' {
			if _, err := values.ReadToken(); err != nil {
				return fmt.Errorf("after entry %d, the JSON is broken: %w", number-1, err)
			}
			continue
		}
		value, err := values.ReadValue()
		if errors.Is(err, io.EOF) && values.StackDepth() == 0 {
			return nil
		} else if err != nil {
			return fmt.Errorf("at entry %d, the JSON is broken or cut short: %w", number, err)
		}
		var parts partition.Parts
		if kind := value.Kind(); kind == '{' || kind == '"' {
			parts, err = partsOfText(string(value))
		} else {
			err = errors.New("it is neither an object nor a path")
		}
		if err == nil {
			err = use(parts)
		}
		if err != nil {
			return fmt.Errorf("entry %d: %w", number, err)
		}
		number++
	}
}

// partsOfText returns what a path, quoted or not, or a JSON object says of an identity.
func partsOfText(text string) (partition.Parts, error) {
	switch {
	case text[0] == '#', strings.HasPrefix(text, "//"):
		return partition.Parts{}, errors.New("the file may have no comments; remove this one")
	case text[0] == '{':
		return partsOfObject(text)
	}
	if unquoted, err := jsontext.AppendUnquote(nil, text); err == nil {
		text = string(unquoted)
	}
	if strings.ContainsAny(text, separators) {
		return partition.Parts{}, errors.New("it is no path; a table needs a first line that names its columns, such as source,customer_id,query_name,logical_date")
	}
	if text == "" {
		return partition.Parts{}, fmt.Errorf("the path %w", ErrEmpty)
	}
	prefix, err := ParsePrefix(text)
	return partition.Parts(prefix), err
}

var wholeNumber = regexp.MustCompile(`^\d+$`)

func partsOfObject(object string) (parts partition.Parts, err error) {
	all, err := partition.ParseFields([]byte(object))
	if err != nil {
		return parts, errors.New("give one whole JSON object on each line, with no field twice")
	}
	for i := range parts {
		name := partition.Dimension(i).String()
		at := fields(all).index(name)
		if at < 0 {
			continue
		}
		var isText bool
		if parts[i], isText = fields(all).text(name); !isText {
			if parts[i] = asCustomer(string(all[at].Value)); !wholeNumber.MatchString(parts[i]) {
				return parts, fmt.Errorf("%s must be a string, or a whole number", name)
			}
		}
		if parts[i] = strings.TrimSpace(parts[i]); parts[i] == "" {
			return parts, fmt.Errorf("%s %w", name, ErrEmpty)
		}
	}
	for _, field := range all {
		if err := refuseMisspelled("field", field.Name, func(d partition.Dimension) bool { return parts[d] != "" }); err != nil {
			return parts, err
		}
	}
	if parts == (partition.Parts{}) {
		return parts, errors.New("it has none of the fields source, customer_id, query_name and logical_date; give the keys as an array, or one on each line")
	}
	return parts, nil
}

// completeKey fills in from the selection what an entry leaves out, and checks the result.
func completeKey(parts partition.Parts, sel partition.Selection) (partition.ID, error) {
	run := parts[partition.Run]
	for i, given := range parts {
		d := partition.Dimension(i)
		parts[d] = cmp.Or(given, sel.Selector[d])
		if parts[d] == "" {
			return partition.ID{}, fmt.Errorf("it has no %s; add that, or give --%s", d, FlagName(d.String()))
		}
	}
	if run == sel.Selector[partition.Run] {
		run = "" // It is spelled rightly, and to parse it again for each key would take longest of all.
	}
	parts[partition.Run], parts[partition.LogicalDate] = run, asDate(parts[partition.LogicalDate])
	parts[partition.CustomerID] = asCustomer(parts[partition.CustomerID])
	parts, err := asStored(parts)
	if err != nil {
		return partition.ID{}, err
	}
	parts[partition.Run] = cmp.Or(parts[partition.Run], sel.Selector[partition.Run])
	id := parts.ID()
	if err := id.Key.Validate(); err != nil {
		return id, blameSpreadsheet(id, err)
	}
	if !sel.Matches(id) {
		return id, fmt.Errorf("%s contradicts the selecting flags; leave them out", id)
	}
	return id, nil
}

// midnight is a date as databases and data frames write one, or with slashes, but with its year first.
var midnight = regexp.MustCompile(`^(\d{4})[-/](\d\d)[-/](\d\d)(?:[T ]00:00(?::00(?:\.0+)?)?(?: ?(?:Z|UTC|\+00(?::?00)?))?)?$`)

func asDate(text string) string {
	if len(text) == len("2006-01-02") && text[4] == '-' {
		return text
	}
	for _, layout := range []string{"2 Jan 2006", "2-Jan-2006", "Jan 2, 2006", "2 January 2006", "January 2, 2006"} {
		if day, err := time.Parse(layout, text); err == nil {
			return day.Format(time.DateOnly)
		}
	}
	return midnight.ReplaceAllString(text, "$1-$2-$3")
}

// asCustomer undoes what a data frame does to a column of numbers, as far as a float is exact.
func asCustomer(text string) string {
	if digits, ok := strings.CutSuffix(text, ".0"); ok && len(digits) <= 15 && wholeNumber.MatchString(digits) {
		return digits
	}
	return text
}

var (
	reformattedNumber = regexp.MustCompile(`^\d+[.,]\d+([Ee]\+?\d+)?$|^\d+[Ee]\+\d+$|^\d{1,3}([., ]\d{3})+$`)
	reformattedDate   = regexp.MustCompile(`^\d\d?[./-]\d\d?[./-]\d{2,4}\b|^\d{5}$`)
)

// blameSpreadsheet names the likely cause of an invalid key.
func blameSpreadsheet(id partition.ID, cause error) error {
	if reformattedNumber.MatchString(id.CustomerID) || reformattedDate.MatchString(id.LogicalDate) {
		return fmt.Errorf("%w. A spreadsheet may have rewritten it as a number or in a local form; format that column as text, and enter it again", cause)
	}
	return cause
}
