package localbus

import (
	"container/list"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// senderCredit is how many sends a client may have in flight on a link.
	senderCredit = 1000
	// sourceFilter is the position of the filter set in a source.
	sourceFilter = 7
	// modeSettled is the sender's settlement mode of receive-and-delete.
	modeSettled = 1
)

// A role is what the client does on a link.
type role bool

const (
	roleSender   role = false
	roleReceiver role = true
)

// A link is a client's sender or receiver, on an entity or on a node that answers requests.
type link struct {
	session *session
	handle  uint32
	role    role
	entity  *entity // nil on $cbs
	rpc     bool    // on $cbs or $management

	name, sendMode, receiveMode, source, target value // from the client's attach, to echo

	answered, detached bool // whether the server has sent its attach, and its detach
	deliveryCount      uint32
	credit             uint32

	incoming *incoming // a sender's unfinished delivery

	presettled bool
	draining   bool
	silent     bool
	replies    [][]byte // waiting for credit
	holds      *messageSession
	waiting    *list.Element // its place in entity.acceptors
	waitTimer  *time.Timer
}

type incoming struct {
	id, format uint32
	settled    bool
	size       int
	payload    []byte // stops growing at the size limit
}

func (s *session) attach(f *fields) error {
	const name, handle, isReceiver, sendMode, receiveMode, source, target, deliveryCount, properties = 0, 1, 2, 3, 4, 5, 6, 9, 13
	l := &link{
		session: s, handle: f[handle].uint32(), role: role(f[isReceiver].isTrue()),
		name: slices.Clone(f[name]), sendMode: slices.Clone(f[sendMode]), receiveMode: slices.Clone(f[receiveMode]),
		source: slices.Clone(f[source]), target: slices.Clone(f[target]),
	}
	if old := s.links[l.handle]; l.handle > maxHandle || old != nil && !old.detached {
		return fmt.Errorf("%w: handle %d is in use or above %d", errBadFrame, l.handle, maxHandle)
	}
	s.links[l.handle] = l
	switch why := l.resolve(); {
	case why != nil:
		l.detach(why)
	case l.role == roleSender:
		l.deliveryCount = f[deliveryCount].uint32()
		l.attachSender()
	case l.rpc:
		l.presettled = true
		s.conn.replies[l.replyAddress()] = l
		l.sendAttach(nil)
	default:
		l.attachReceiver(time.Duration(f[properties].get("com.microsoft:timeout").uint32()) * time.Millisecond)
	}
	return nil
}

// resolve finds what the link's address names.
func (l *link) resolve() (why *refusal) {
	terminus := l.source
	if l.role == roleSender {
		terminus = l.target
	}
	if kind, _ := terminus.described(); kind != descSource && kind != descTarget {
		return refuse(condNotAllowed, "the link has no address; the local bus does not support transactions")
	}
	path := terminus.fields()[0].text()
	if _, hostAndPath, isURL := strings.Cut(path, "://"); isURL {
		_, path, _ = strings.Cut(hostAndPath, "/")
	}
	path = strings.Trim(path, "/")
	if path == "$cbs" {
		l.rpc = true
		return nil
	}
	path, l.rpc = strings.CutSuffix(path, managementSuffix)
	l.entity, why = l.session.conn.server.use(path)
	return why
}

// replyAddress is what requests put in reply-to. The JavaScript SDK uses the link's name on $cbs.
func (l *link) replyAddress() string {
	if address := l.target.fields()[0].text(); address != "" {
		return address
	}
	return l.name.text()
}

func (l *link) attachSender() {
	if e := l.entity; !l.rpc {
		if e.kind != kindQueue && e.kind != kindTopic {
			l.detach(refuse(condNotAllowed, "cannot send to %s, which is a %s", e.Name, e.kind))
			return
		}
		e.senders[l] = struct{}{}
	}
	l.sendAttach(nil)
	l.credit = senderCredit
	l.sendFlow()
}

func (l *link) attachReceiver(wait time.Duration) {
	e := l.entity
	l.presettled = l.sendMode.number() == modeSettled
	filter := l.source.fields()[sourceFilter].get(sessionFilter)
	switch {
	case e.kind == kindTopic:
		l.detach(refuse(condNotAllowed, "cannot receive from the topic %s; receive from one of its subscriptions", e.Name))
	case e.parent != nil && e.parent.ForwardDeadLettersTo != "":
		l.detach(refuse(condNotAllowed, "cannot create a message receiver on an entity with auto-forwarding enabled"))
	case e.fires(EntityDisabled):
		l.detach(e.disabled())
	case e.Sessions && filter == nil:
		l.detach(refuse(condNotAllowed, "%s requires sessions; accept a session to receive from it", e.Name))
	case !e.Sessions && filter != nil:
		l.detach(refuse(condNotAllowed, "%s does not have sessions, so none can be accepted", e.Name))
	case e.Sessions:
		_, id := filter.described()
		e.acceptSession(l, id, wait)
	default:
		l.startReceiving(nil)
	}
}

func (l *link) startReceiving(properties value) {
	e := l.entity
	e.receivers = append(e.receivers, l)
	e.count().Receivers++
	e.count().ReceiverAttaches++
	l.sendAttach(properties)
}

// maxMessageBytes limits what the client sends.
func (l *link) maxMessageBytes() int {
	if l.rpc || l.entity == nil {
		return defaultMaxMessageBytes
	}
	return l.entity.MaxMessageBytes
}

func (l *link) sendAttach(properties value) {
	l.answered = true
	var initialDeliveryCount value
	limit := int64(l.maxMessageBytes())
	if l.role == roleReceiver {
		// Clients hold what they receive to this limit too, and the broker adds to a message.
		initialDeliveryCount, limit = uintOf(0), 1<<31-1
	}
	l.session.send(descAttach, l.name, uintOf(l.handle), boolOf(l.role == roleSender), l.sendMode, l.receiveMode,
		l.source, l.target, nil, nil, initialDeliveryCount, fixed64(codeUlong, limit), nil, nil, properties)
}

func (l *link) sendFlow() {
	l.session.sendFlow(uintOf(l.handle), uintOf(l.deliveryCount), uintOf(l.credit), nil, boolOf(l.draining))
}

// answer settles a delivery: a sender's message, or a receiver's settlement.
func (l *link) answer(id uint32, why *refusal) {
	if !l.detached {
		l.session.send(descDisposition, boolOf(l.role == roleSender), uintOf(id), nil, boolOf(true), why.state())
	}
}

// detach closes the link. The standard refuses a link by attaching it to nothing first.
func (l *link) detach(why *refusal) {
	if l.detached {
		return
	}
	if !l.answered {
		l.source, l.target = nil, nil
		l.sendAttach(nil)
	}
	l.drop()
	l.session.send(descDetach, uintOf(l.handle), boolOf(true), why.encode())
}

// drop undoes the link's attachment without a word to the client.
func (l *link) drop() {
	if l.detached {
		return
	}
	s, e := l.session, l.entity
	l.detached, l.incoming, l.replies = true, nil, nil
	l.stopWaiting()
	if s.unfinished != nil && s.unfinished.link == l {
		s.unfinished = nil
	}
	if l.rpc && s.conn.replies[l.replyAddress()] == l {
		delete(s.conn.replies, l.replyAddress())
	}
	if l.rpc || e == nil {
		return
	}
	delete(e.senders, l)
	if i := slices.Index(e.receivers, l); i >= 0 {
		e.receivers = slices.Delete(e.receivers, i, i+1)
		e.count().Receivers--
		maps.DeleteFunc(s.unsettled, func(_ uint32, d delivery) bool { return d.link == l })
	}
	switch {
	case l.holds == nil:
	case !s.conn.closed:
		l.holds.unlock((*lock).release)
	case !e.fires(KeepLocks):
		l.holds.unlock((*lock).lose)
	}
}

func (l *link) live() bool { return l.answered && !l.detached && !l.silent }

func (l *link) canDeliver() bool { return l.credit > 0 && l.live() && l.session.canTransfer() }

// pump delivers what a receiver has room for, then gives back its credit if it asked for a drain.
func (l *link) pump() {
	if l.role != roleReceiver || !l.live() {
		return
	}
	for len(l.replies) > 0 && l.canDeliver() {
		l.session.transfer(l, l.countTag(), l.replies[0])
		l.replies[0], l.replies = nil, l.replies[1:]
	}
	if !l.rpc {
		l.entity.dispatch(l.holds)
	}
	if l.draining && l.session.unfinished == nil {
		l.deliveryCount += l.credit
		l.credit = 0
		l.sendFlow()
		l.draining = false
	}
}

// countTag is a delivery tag for a message with no lock. SDKs expect a GUID's length.
func (l *link) countTag() []byte {
	return binary.BigEndian.AppendUint32(make([]byte, 12, 16), l.deliveryCount)
}

// deliver sends m under the lock k, or settled if k is nil.
func (l *link) deliver(m *message, k *lock) {
	s, server := l.session, l.entity.server
	if k == nil {
		server.scratch = m.appendTo(server.scratch[:0], time.Time{})
		s.transfer(l, l.countTag(), server.scratch)
		return
	}
	server.scratch = m.appendTo(server.scratch[:0], k.until)
	s.unsettled[s.transfer(l, k.token.tag(), server.scratch)] = delivery{l, k.token}
}

// transfer takes one frame from a sender.
func (l *link) transfer(f *frame) {
	const id, format, settled, more, aborted = 1, 3, 4, 5, 9
	if l.detached {
		return
	}
	if l.incoming == nil {
		l.incoming = &incoming{id: f.fields[id].uint32(), format: f.fields[format].uint32()}
	}
	in := l.incoming
	in.settled = in.settled || f.fields[settled].isTrue()
	in.size += len(f.payload)
	if in.size <= l.maxMessageBytes() {
		in.payload = append(in.payload, f.payload...)
	}
	if f.fields[more].isTrue() && !f.fields[aborted].isTrue() {
		return
	}
	l.incoming = nil
	l.deliveryCount++
	l.credit--
	if l.credit <= senderCredit/2 {
		l.credit = senderCredit
		l.sendFlow()
	}
	if !f.fields[aborted].isTrue() {
		l.receive(in)
	}
}

// receive acts on a whole delivery from a sender.
func (l *link) receive(in *incoming) {
	answer := func(why *refusal) {
		if !in.settled {
			l.answer(in.id, why)
		}
	}
	e, c := l.entity, l.session.conn
	if !l.rpc {
		e.count().Sends++
	}
	if in.size > l.maxMessageBytes() {
		answer(refuse(condTooLarge, "the message is %d bytes; the limit is %d", in.size, l.maxMessageBytes()))
		return
	}
	if l.rpc {
		l.request(in.payload, answer)
		return
	}
	batch, why := parseSend(in.format, in.payload)
	if why != nil {
		answer(why)
		return
	}
	apply := func() {
		switch why := e.send(batch); {
		case why != nil:
			answer(why)
		case e.fires(DetachAfterSend):
			l.detach(errDetachForced)
		case e.fires(TimeoutAfterSend):
			answer(refuse(condTimeout, "the operation did not complete in the time allowed"))
		case e.fires(OddAnswerAfterSend):
			answer(refuse("com.microsoft:unheard-of", "something went wrong"))
		case !e.losesAnswer(c, LoseSendAnswer, CutAfterSend):
			answer(nil)
		}
	}
	if hook := e.onSend; hook != nil {
		c.server.afterHook(func() { hook(c.server.ctx, observeAll(batch)) }, apply)
		return
	}
	apply()
}
