package webhook

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxTextLines keeps a message readable in a chat. The events field has every event.
const maxTextLines = 10

// message is the JSON body of a post.
type message struct {
	Text        string         `json:"text"`
	Environment string         `json:"environment"`
	Events      []countedEvent `json:"events"`
	// Dropped counts the events that the queue had no room for since the previous message.
	Dropped int `json:"dropped"`
}

// chatEscaper keeps names and reasons, which clients and origins choose, from becoming links or mentions.
var chatEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "](", "]\u200b(", "\n", " ", "\r", " ")

func newMessage(environment string, events []countedEvent, droppedCount int) message {
	bySeverity := slices.SortedStableFunc(slices.Values(events), func(a, b countedEvent) int {
		return cmp.Compare(rankLevel(string(b.Level)), rankLevel(string(a.Level)))
	})
	lines := []string{fmt.Sprintf("exitvane (%s):", environment)}
	for _, e := range bySeverity[:min(len(events), maxTextLines)] {
		lines = append(lines, chatEscaper.Replace(formatEvent(e)))
	}
	if len(events) > maxTextLines {
		lines = append(lines, fmt.Sprintf("and %d more", len(events)-maxTextLines))
	}
	if droppedCount > 0 {
		lines = append(lines, fmt.Sprintf("%d earlier events were dropped from a full queue", droppedCount))
	}
	return message{Text: strings.Join(lines, "\n"), Environment: environment, Events: events, Dropped: droppedCount}
}

func formatEvent(e countedEvent) string {
	line := fmt.Sprintf("[%s] %s", e.Level, e.Kind)
	for _, field := range [][2]string{{"pool", e.Pool}, {"origin", e.Origin}, {"exit", string(e.Exit)}, {"user", e.User}, {"session", e.Session}} {
		if field[1] != "" {
			line += ", " + field[0] + " " + field[1]
		}
	}
	line += ": " + e.Reason
	if e.Count > 1 {
		line += fmt.Sprintf(" (%d times)", e.Count)
	}
	return line
}
