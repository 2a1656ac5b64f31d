// Routed messages, for the compute kernel of a dynamic handler.
#pragma once

#include "kernel.hpp"

namespace km {

// The runtime's arguments that come before compute's own. There are none here.
constexpr uint32_t kMessagesCArgs = 0;

struct Body {
    uint32_t address = 0, bytes = 0;
    explicit operator bool() const { return bytes != 0; }
    volatile uint32_t* words() const { return l1(address); }
};

struct Packet {
    union {
        uint32_t count;
        uint32_t n;
    };
    // Which of the core's two pages holds it.
    uint32_t page;

    explicit operator bool() const { return count != 0; }
    // It becomes the message that is being handled.
    const volatile uint32_t* operator[](uint32_t index) const;
    Body body(uint32_t index) const;
};

class Messages {
    using Line = const volatile uint32_t*;

  public:
    Messages(const Compute& compute, const km_command_t& command);
    uint32_t rank() const { return rank_; }
    uint32_t count() const { return count_; }
    bool counter() const { return rank_ >= count_; }
    uint32_t x280() const { return 0; }
    uint32_t quota() const;
    uint32_t handler() const;
    bool seeding() const { return is_seeding_; }
    void seeded() { is_seeding_ = false; }
    bool wait_stop() const { return mpiwse::wait_stop(); }

    Packet next();
    void done(const Packet& packet);
    void consume();
    void forward(uint32_t to, Line message, uint32_t handler, Body body = {});
    void forward(uint32_t to, Line message, Body body = {}) { forward(to, message, handler(), body); }
    bool send(uint32_t to, Line message, uint32_t handler, Body body = {});
    bool send(uint32_t to, Line message, Body body = {}) { return send(to, message, handler(), body); }
    template <class... Rest>
    bool send_or_give_up(uint32_t to, Line message, Rest... rest) {
        return send(to, message, rest...) || has_no_quota();
    }

  private:
    bool has_no_quota();

    uint32_t rank_, count_;
    bool is_seeding_;
};

using Dyn = Messages;

}  // namespace km
