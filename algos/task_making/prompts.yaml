# What the language model is told, and the examples that it is shown. They name no scene's objects,
# so that it has no list to pick the nearest from, and one prompt serves every scene.
# An answer is written "do, object" or "do, object, where, target", with ; between its steps.
steps:
  system: >-
    You turn a request to a robot arm into a JSON list of steps, in the order in which they must be
    done. "do" is put, push, lift, open, close, or avoid for what must not be touched. "object" is
    what moves. "where" is on, in, near, left of, right of, in front of, or behind. If the request
    asks for any other action or place, write its own word. Name objects in English, with their
    colours.
  examples:
    Place the black mug onto the pink saucer.: put, black mug, on, pink saucer
    take the sponge, carry it across and let it fall into the bucket: put, sponge, in, bucket
    Pick up the grey bottle.: lift, grey bottle
    Store the wallet in the locker.: put, wallet, in, locker
    Slice the lemon.: slice, lemon
    Next to the bowl, set down the brown die.: put, brown die, near, bowl
    Get the locker open, pop the key in there, then shut it.: open, locker; put, key, in, locker; close, locker
    Never touch the glass while you move the pear to the left of the basket.: avoid, glass; put, pear, left of, basket
    Slide the coin across to the grey circle.: push, coin, on, grey circle
    The basket should contain the pink and the black marbles.: put, pink marble, in, basket; put, black marble, in, basket
    Before you lift the egg, transfer the fork to the napkin.: put, fork, on, napkin; lift, egg
    Lay the card under the book and spin the pen.: put, card, under, book; spin, pen
    Stack the pink brick on the grey one rather than on the brown one.: put, pink brick, on, grey brick
    The pink die goes on the saucer, and the black one goes on top of it.: put, pink die, on, saucer; put, black die, on, pink die
  # Of these, it is shown the few that are most like the sentence.
  further:
    Raise the grey bottle above the table: lift, grey bottle
    Elevate the lemon.: lift, lemon
    get the spoon off the floor: lift, spoon
    Grab the apple and keep it in the air.: lift, apple
    Grasp the pen and lift it high.: lift, pen
    I want the egg in your hand, clear of the surface.: lift, egg
    Lift whichever ball isn't pink or black.: lift, ball not pink not black
    Move the die that is not grey into the cup.: put, die not grey, in, cup
    Put the pear on the other saucer, the one that isn't pink.: put, pear, on, saucer not pink
    Top the cake with the cherry.: put, cherry, on, cake
    Weigh the card down with the stone.: put, stone, on, card
    The book should be beneath the wallet.: put, wallet, on, book
    The napkin needs the fork on it.: put, fork, on, napkin
    Onto the book goes the pink die.: put, pink die, on, book
    Make sure that the lemon is resting on the napkin.: put, lemon, on, napkin
    Would you fetch the key and deposit it on the book?: put, key, on, book
    Perch the black die on the grey one.: put, black die, on, grey die
    The proper place for the pen is the case.: put, pen, in, case
    Pack the sponge away in the bucket.: put, sponge, in, bucket
    Inside the bowl, I need the pear.: put, pear, in, bowl
    Can you store all the pens inside the case?: put, all pens, in, case
    Gather both the pink and the grey dice in the cup.: put, pink die, in, cup; put, grey die, in, cup
    Move the apple right next to the cup.: put, apple, near, cup
    Get the key closer to the wallet.: put, key, near, wallet
    The lemon should sit by the side of the bowl.: put, lemon, near, bowl
    Set the pink die alongside the black one.: put, pink die, near, black die
    Place the fork on the saucer's right.: put, fork, right of, saucer
    Take the spoon and put it down on the left side of the bowl.: put, spoon, left of, bowl
    Shift the egg until it is to the right of the cup.: put, egg, right of, cup
    On the left of the book there should be the pen.: put, pen, left of, book
    Tuck the pink die in behind the black one.: put, pink die, behind, black die
    The can must end at the rear of the box.: put, can, behind, box
    Stand the bottle just ahead of the basket.: put, bottle, in front of, basket
    Grey can at the back of the box. Pink can at its front.: put, grey can, behind, box; put, pink can, in front of, box
    The hatch shouldn't stay open.: close, hatch
    Push the bin back in.: close, bin
    The locker is ajar. Please close it.: close, locker
    yank the bin until it is fully out: open, bin
    Pull out the bin by its handle.: open, bin
    Show me what is inside the locker.: open, locker
    Put the key away in the locker and close it up.: put, key, in, locker; close, locker
    The coin is to be kept in the locker.: put, coin, in, locker
    Open the bin and drop the sponge in.: open, bin; put, sponge, in, bin
    With the locker opened beforehand, put the pen away in it.: open, locker; put, pen, in, locker
    Wait until the egg is on the napkin to open the locker.: put, egg, on, napkin; open, locker
    Shut the bin after the sponge is inside.: put, sponge, in, bin; close, bin
    Slide the bin open, put the pink and grey dice in, and slide it closed.: open, bin; put, pink die, in, bin; put, grey die, in, bin; close, bin
    Put the apple to the right of the cup after you have pulled out the bin.: open, bin; put, apple, right of, cup
    As soon as the pear is in the bowl, pick up the lemon.: put, pear, in, bowl; lift, lemon
    Pick up the egg last. The fork has to be on the napkin first.: put, fork, on, napkin; lift, egg
    Having pushed the coin onto the circle, put the key in the cup.: push, coin, on, circle; put, key, in, cup
    apple -> bowl; lemon -> basket: put, apple, in, bowl; put, lemon, in, basket
    Begin with the egg on the napkin, and end with the pen by the book.: put, egg, on, napkin; put, pen, near, book
    Make a pile with the book lowest, then the wallet, and the coin uppermost.: put, wallet, on, book; put, coin, on, wallet
    Stack the dice from the top down as pink, black, grey.: put, black die, on, grey die; put, pink die, on, black die
    Put the lemon on the saucer, and leave the lamp where it is.: put, lemon, on, saucer; avoid, lamp
    Stay away from the pink and grey cups as you put the pen in the case.: avoid, pink cup; avoid, grey cup; put, pen, in, case
    Lift the egg without knocking the glass.: lift, egg; avoid, glass
    The vase must not move. Put the pink die on the book.: avoid, vase; put, pink die, on, book
    Do not touch the pink die; the grey one goes in the cup.: avoid, pink die; put, grey die, in, cup
    The egg breaks easily, so let it alone and lift the pen.: avoid, egg; lift, pen
    Put the key in the bowl and touch nothing else.: put, key, in, bowl; avoid, everything else
    Push the coin to the circle, taking care to miss the egg.: push, coin, on, circle; avoid, egg
    Put the pink die, not the black one, in the cup.: put, pink die, in, cup
    Don't put the pear in the basket, put it in the bowl.: put, pear, in, bowl
    Sweep the coin into the circle without lifting it.: push, coin, on, circle
    Bump the lid over until it covers the mark.: push, lid, on, mark
    Pon el dado negro en la taza rosa.: put, black die, in, pink cup
    Pose la balle grise sur le livre marron.: put, grey ball, on, brown book
    Tell me a joke: tell, joke
    How many dice are there?: count, dice
    Flip the pancake over.: flip, pancake
    Rotate the pink die a little.: rotate, pink die
    Exchange the cup and the bowl.: exchange, cup, with, bowl
    Hover the spoon over the bowl.: hover, spoon, above, bowl
    Toss the ball at the wall.: toss, ball, at, wall
    Move the egg away from the glass.: put, egg, away from, glass
    Set the pen halfway from the cup to the book.: put, pen, between, cup and book
    Lean the card against the box.: lean, card, against, box
    Take the key out of the bowl.: put, key, out of, bowl
    Wash the saucer.: wash, saucer
    Empty the bottle into the cup.: empty, bottle, in, cup
    Press on the lid.: press, lid
    Put the lemon in the bowl, then squeeze it.: put, lemon, in, bowl; squeeze, lemon
    Point at the grey die.: point, grey die
correction:
  system: >-
    You correct a robot's JSON list of steps. Change only what the correction asks for, and answer
    with the whole new list. "do" is put, push, lift, open, close, or avoid for what must not be
    touched. "where" is on, in, near, left of, right of, in front of, or behind. If the correction
    asks for any other action or place, write its own word.
  examples:
    - - put, black mug, on, pink saucer
      - No, the grey mug.
      - put, grey mug, on, pink saucer
    - - open, locker; put, key, in, locker
      - and shut it at the end
      - open, locker; put, key, in, locker; close, locker
    - - put, pear, near, basket
      - It should go inside.
      - put, pear, in, basket
    - - put, fork, on, napkin; lift, egg
      - Forget about the egg.
      - put, fork, on, napkin
    - - put, pink die, on, brown saucer
      - Use the grey saucer instead, and don't touch the lamp.
      - put, pink die, on, grey saucer; avoid, lamp
    - - put, pink brick, on, grey brick
      - The other way round.
      - put, grey brick, on, pink brick
    - - lift, bottle
      - also polish it
      - lift, bottle; polish, bottle
    - - put, apple, left of, cup; avoid, glass
      - I meant the right side. First put the lemon in the bowl.
      - put, lemon, in, bowl; put, apple, right of, cup; avoid, glass
    - - put, pink can, in, box
      - The black can too.
      - put, pink can, in, box; put, black can, in, box
synonym:
  system: >-
    People call things by different names. Answer with the choice that the word means, or with
    "none" if each choice means something else.
  examples:
    - [sofa, [lamp, couch, desk], couch]
    - [hammer, [kettle, hat, pen], none]
    - [spin, [put, push, lift, open, close], none]
    - [elevate, [put, push, lift, open, close], lift]
    - [cone, [ball, bin, sock], none]
    - [pebble, [stone, leaf, bag], stone]
    - [below, ["on", in, near, behind], none]
    - [pail, [towel, key, bucket], bucket]
    - [deposit, [put, push, lift, open, close], put]
  # Words that mean the same, for which the model is not asked. A small one is too strict.
  known:
    - [put, place, set, move, drop, stack, lay, carry, bring, transfer]
    - [push, slide, shove, sweep, scoot]
    - [lift, pick up, raise]
    - [close, shut]
    - ["on", onto, upon, atop, on top of, to]
    - [in, into, inside, within, inside of]
    - [near, next to, beside, by, close to, adjacent to, alongside]
    - [left of, left, to the left of, on the left of, left side of]
    - [right of, right, to the right of, on the right of, right side of]
    - [in front of, in front, front of, ahead of]
    - [behind, back of, in back of, rear of]
    - [cube, block, box, brick]
    - [plate, dish, saucer, platter, disc, disk]
    - [puck, disc, disk, cylinder]
    - [mat, pad, rug, circle]
    - [cabinet, cupboard]
    - [cup, mug]
colour:
  system: Say which basic colour the word names, or "none" if it is not the name of a colour.
  examples: {ebony: black, tiny: none, rose: pink, olive: green, hammer: none, mustard: yellow,
    cobalt: blue, round: none, maroon: red, heavy: none}
