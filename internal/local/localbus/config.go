package localbus

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// The defaults of a Standard namespace.
const (
	defaultLockDuration    = time.Minute
	defaultMaxDeliveries   = 10
	defaultDedupWindow     = 10 * time.Minute
	defaultMaxMessageBytes = 256 << 10
)

// Config says which entities a Server starts with.
type Config struct {
	Queues []Queue
	Topics []Topic
	// AutoCreate makes an unknown name a queue, with ten minutes of duplicate
	// detection, when a client first uses it.
	AutoCreate bool
	// Tap, if set, is told of each message that a queue or topic takes, and of each dead letter.
	// It runs under the server's lock, so it must not block or call the Server.
	Tap func(Arrival)
}

// Queue describes a queue. Durations may be shorter than Azure allows.
type Queue struct {
	Name          string
	LockDuration  time.Duration // default 1 minute
	MaxDeliveries int           // default 10
	DedupWindow   time.Duration // 0 turns duplicate detection off
	Sessions      bool
	// MaxMessageBytes limits a message or a whole batch. The default is 256 KiB.
	MaxMessageBytes int
	// Partitioned refuses a batch that would span partitions, with amqp:not-allowed.
	// A message's partition follows its SessionId, else its PartitionKey, else,
	// with duplicate detection, its MessageId. The top 16 bits of a sequence number
	// hold the partition, and a peek is answered by one partition alone.
	Partitioned bool
	// ForwardDeadLettersTo names the queue or topic that gets the dead letters.
	// No receiver can then attach to the dead-letter queue.
	ForwardDeadLettersTo string
	// TimeToLive is the default and the most for a message; 0 is no limit.
	// A message is found to have expired when its turn for delivery comes.
	TimeToLive        time.Duration
	DeadLetterExpired bool
}

// Topic describes a topic. Its fields mean what those of Queue do.
type Topic struct {
	Name            string
	DedupWindow     time.Duration
	MaxMessageBytes int
	TimeToLive      time.Duration
	Subscriptions   []Subscription
}

// Subscription describes the entity "TOPIC/subscriptions/NAME". Its fields mean what those of Queue do.
type Subscription struct {
	Name              string
	LockDuration      time.Duration
	MaxDeliveries     int
	Sessions          bool
	TimeToLive        time.Duration
	DeadLetterExpired bool
	// Rules select messages: one copy of each that matches any rule. No rules select all.
	Rules []Rule
}

// Rule is a correlation filter: a message matches if it equals every field that is set.
type Rule struct {
	CorrelationID, MessageID, To, ReplyTo, Subject, SessionID, ReplyToSessionID, ContentType string

	// Properties are compared with application properties that are strings.
	Properties map[string]string
}

func (r *Rule) matches(c *content) bool {
	props := c.properties.fields()
	for i, want := range [propCount]string{
		propCorrelationID: r.CorrelationID, propMessageID: r.MessageID, propTo: r.To,
		propReplyTo: r.ReplyTo, propSubject: r.Subject, propSessionID: r.SessionID,
		propReplyToSessionID: r.ReplyToSessionID, propContentType: r.ContentType,
	} {
		if want != "" && props[i].text() != want {
			return false
		}
	}
	for name, want := range r.Properties {
		if got := c.applicationProperties.get(name); !got.isText() || got.text() != want {
			return false
		}
	}
	return true
}

const (
	subscriptionsInfix = "/subscriptions/"
	deadLetterSuffix   = "/$deadletterqueue"
	managementSuffix   = "/$management"
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._/-]{0,258}[A-Za-z0-9])?$`)

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		return errors.New("a name is 1 to 260 letters, digits, periods, hyphens, underscores and slashes, with a letter or digit at each end")
	}
	if strings.Contains(strings.ToLower(name), subscriptionsInfix) {
		return fmt.Errorf("a name cannot contain %q", subscriptionsInfix)
	}
	return nil
}

// resolve checks q and fills in its defaults.
func (q Queue) resolve() (Queue, error) {
	if err := checkName(q.Name); err != nil {
		return q, err
	}
	if min(q.LockDuration, q.DedupWindow, q.TimeToLive) < 0 || min(q.MaxDeliveries, q.MaxMessageBytes) < 0 {
		return q, errors.New("a duration, count or size is negative")
	}
	q.LockDuration = cmp.Or(q.LockDuration, defaultLockDuration)
	q.MaxDeliveries = cmp.Or(q.MaxDeliveries, defaultMaxDeliveries)
	q.MaxMessageBytes = cmp.Or(q.MaxMessageBytes, defaultMaxMessageBytes)
	return q, nil
}

// shorter returns the shorter of two times to live, of which 0 is the longest.
func shorter(a, b time.Duration) time.Duration {
	return min(cmp.Or(a, b), cmp.Or(b, a))
}
