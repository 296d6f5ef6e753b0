package list

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/jsonc"
)

// maxDepth is how deep in wrappers exits are looked for.
const maxDepth = 6

// Folded keys of a wrapper: those that hold its own messages, those that never
// hold exits, and those under which a string is a list in itself.
var (
	messageKeys  = []string{"error", "errors", "message", "messages", "msg", "detail", "errormessage", "errordescription", "reason"}
	metadataKeys = []string{"meta", "links", "pagination", "paging", "next", "previous", "request"}
	listKeys     = []string{"data", "list", "proxies", "proxylist", "result", "results"}
)

var errNotAnExit = errors.New(`no host and port; expected "host:port" or an object with host and port`)

// jsonReader walks a JSON text, in which values are met in the order of their offsets.
type jsonReader struct {
	*builder
	text         string
	offset, line int
	// fields spares folding the same keys for every object.
	fields map[string]field
}

// readJSON reads one JSON value, or one a line. text begins at the given line.
func (b *builder) readJSON(text string, line int) error {
	text = strings.TrimSuffix(trimPadding(text), "```")
	b.entries = make([]entry, 0, min(strings.Count(text, "{"), len(text)/32, maxExits))
	j := &jsonReader{builder: b, text: text, line: line, fields: map[string]field{}}
	err := j.readDocument(text, 0)
	if err == nil {
		return nil
	}
	if first, _, _ := strings.Cut(text, "\n"); first == text || !json.Valid([]byte(strings.TrimSuffix(trimPadding(first), ","))) {
		return j.newSyntaxError(err)
	}
	offset := 0
	for row := range strings.Lines(text) {
		if value := strings.TrimSuffix(trimPadding(row), ","); value != "" && !isComment(value) && !b.isPastLimit() && j.readDocument(value, offset) != nil {
			j.skipLine(j.findLineNumber(offset), errors.New("not valid JSON; expected one object a line"))
		}
		offset += len(row)
	}
	return nil
}

func (j *jsonReader) readDocument(text string, offset int) error {
	if data := []byte(text); !json.Valid(data) {
		// Comments and trailing commas become spaces, so offsets hold.
		data = jsonc.ToJSONInPlace(data)
		if err := json.Unmarshal(data, &json.RawMessage{}); err != nil {
			return err
		}
		text = string(data)
	}
	root := gjson.Parse(text)
	root.Index += offset
	before := len(j.entries)
	j.readValue(root, &record{}, 0)
	if root.IsObject() && len(text) == len(j.text) {
		j.list.Paging = parsePaging(root, len(j.entries)+j.list.Skipped)
	}
	if len(j.entries) == before && j.message == "" && !j.isPastLimit() {
		if message := findErrorMessage(root, 0); foldName(message) != "ok" && foldName(message) != "success" {
			j.message = sanitizeForLog(cmp.Or(message, extractSentence(root.Get("data").Str)))
		}
	}
	return nil
}

// newSyntaxError leaves out the decoder's message, which quote the text.
func (j *jsonReader) newSyntaxError(err error) error {
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok || strings.Contains(err.Error(), "unexpected end") {
		return errors.New("the list is JSON that ends too soon; download or save it again")
	}
	return fmt.Errorf("the list is not valid JSON at line %d; check the quotes, commas and brackets there", j.findLineNumber(int(syntax.Offset)-1))
}

func (j *jsonReader) findLineNumber(offset int) int {
	if offset = min(offset, len(j.text)); offset > j.offset {
		j.line += strings.Count(j.text[j.offset:offset], "\n")
		j.offset = offset
	}
	return j.line
}

func (j *jsonReader) lookupFieldCached(key string) field {
	f, known := j.fields[key]
	if !known {
		if f = lookupField(key); len(j.fields) < 1000 {
			j.fields[key] = f
		}
	}
	return f
}

// readValue reads an exit or a collection of them. shared is what the wrappers say of all.
func (j *jsonReader) readValue(v gjson.Result, shared *record, depth int) {
	switch line := j.findLineNumber(v.Index); {
	case v.Type == gjson.Null || j.isPastLimit():
	case v.Type == gjson.String:
		j.readString(v.Str, line, shared)
	case v.Type != gjson.JSON || depth > maxDepth:
		j.skipLine(line, errNotAnExit)
	case v.IsArray():
		j.readArray(v, shared, depth)
	default:
		j.readObject(v, line, shared, depth)
	}
}

func (j *jsonReader) readString(s string, line int, shared *record) {
	for text := range strings.Lines(s) {
		if text = trimPadding(text); len(text) > maxLineSize {
			j.skipLine(line, errTooLong)
		} else if text != "" {
			e, err := readAddress(text)
			if err != nil {
				e, err = readLine(text)
			}
			if err == nil && *shared != (record{}) {
				err = shared.applyFields(&e.candidate)
			}
			j.addEntry(line, e, err)
		}
	}
}

// readArray also reads a table written as an array of rows, with or without a header.
func (j *jsonReader) readArray(array gjson.Result, shared *record, depth int) {
	var columns *header
	array.ForEach(func(_, item gjson.Result) bool {
		cells := parseJSONRow(item)
		if cells == nil {
			j.readValue(item, shared, depth+1)
		} else if columns != nil {
			e, err := columns.readCells(cells)
			j.addEntry(j.findLineNumber(item.Index), e, err)
		} else if columns = parseHeaderRow(cells, ','); columns == nil {
			e, err := readWithoutHeader(cells, ',')
			j.addEntry(j.findLineNumber(item.Index), e, err)
		}
		return !j.isPastLimit()
	})
}

// parseJSONRow gives the cells of an array that is one exit, and nil for one that is a list of them.
func parseJSONRow(v gjson.Result) (cells []string) {
	if !v.IsArray() || len(v.Raw) > maxLineSize {
		return nil
	}
	for _, cell := range v.Array() {
		if _, err := readAddress(cell.Str); cell.Type == gjson.JSON || err == nil && len(cells) == 0 {
			return nil
		}
		cells = append(cells, cell.String())
	}
	return cells
}

// findErrorMessage finds what a response says went wrong.
func findErrorMessage(v gjson.Result, depth int) (message string) {
	if v.Type != gjson.JSON || depth > maxDepth {
		return v.Str
	}
	v.ForEach(func(key, value gjson.Result) bool {
		if slices.Contains(messageKeys, foldName(key.Str)) || v.IsArray() && (depth > 0 || value.IsObject()) {
			message = findErrorMessage(value, depth+1)
		}
		return message == ""
	})
	return message
}
